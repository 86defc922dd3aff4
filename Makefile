PYTHON ?= python3
BIN := .venv/bin
PARALLEL := --numprocesses 2 --dist loadgroup --no-loadscope-reorder

# The tests start our command many times, and each start would compile it again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-fast lint docs bench gpu-rehearsal gpu-check compat

demo: .venv/installed
	@$(BIN)/orchestrator run smoke

test: .venv/installed-dev
	$(BIN)/pytest $(PARALLEL)

# Every test that starts neither Ray nor a process group.
test-fast: .venv/installed-dev
	$(BIN)/pytest $(PARALLEL) --quiet --ignore tests/integration

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The pages of docs/reference that follow from the code.
docs: .venv/installed
	$(BIN)/python docs/generate.py

bench: .venv/installed-bench
	$(BIN)/python -m benchmarks.speed
	$(BIN)/python -m benchmarks.launch
	$(BIN)/python -m benchmarks.check
	$(BIN)/python -m benchmarks.accuracy
	$(BIN)/python -m benchmarks.time_to_verdict
	$(BIN)/python -m benchmarks.fingerprint
	$(BIN)/python -m benchmarks.large_import
	$(BIN)/python -m benchmarks.report_page
	$(BIN)/python -m benchmarks.history speed
	$(BIN)/python -m benchmarks.history accuracy
	$(BIN)/python -m benchmarks.soak
	$(BIN)/python -m benchmarks.specialists
	$(BIN)/pytest -m timed

gpu-rehearsal: .venv/installed-dev
	@$(BIN)/python -m tests.rehearsal

# A GPU machine's own torch is the one to check, so this uses $(PYTHON) as it is where that has the package's needs.
gpu-check:
	@if missing=$$($(PYTHON) -c 'import plotly, psutil, ray, torch, orchestrator.api, orchestrator.report.page' 2>&1); then \
		$(PYTHON) -m benchmarks.gpu_check $(STEPS); \
	else \
		echo "gpu-check: using .venv, since $(PYTHON) says: $$(echo "$$missing" | tail -n 1)"; \
		$(MAKE) .venv/installed && $(BIN)/python -m benchmarks.gpu_check $(STEPS); \
	fi

# The tests that use Ray or torch, on the oldest of each that we support. That torch is a download of gigabytes.
compat: .venv-oldest/installed
	.venv-oldest/bin/pytest $(PARALLEL) tests/project/test_versions.py tests/workloads tests/test_track.py tests/launch \
		$(addprefix tests/integration/test_,ways_in.py library.py faults.py four_hosts.py launchers.py workloads.py train.py)

.venv-oldest/installed: pyproject.toml constraints-oldest.txt
	$(PYTHON) -m venv .venv-oldest
	.venv-oldest/bin/pip install --quiet --constraint constraints-oldest.txt --editable '.[dev,hf]'
	@touch $@

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	@touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev,hf]'
	@touch $@

.venv/installed-bench: .venv/installed-dev
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[bench]'
	@touch $@
