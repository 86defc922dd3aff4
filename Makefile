PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint bench gpu-check

demo: .venv/installed
	@$(BIN)/orchestrator run smoke

test: .venv/installed-dev
	$(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/installed-bench
	$(BIN)/python -m benchmarks.speed
	$(BIN)/python -m benchmarks.accuracy
	$(BIN)/python -m benchmarks.soak
	$(BIN)/pytest -m timed

# A GPU machine's own torch is the one to check, so this uses $(PYTHON) as it is where that has the package's needs.
gpu-check:
	@if $(PYTHON) -c 'import ray, torch, orchestrator.cli.publish' 2>/dev/null; then $(PYTHON) -m benchmarks.gpu_check; \
	else $(MAKE) .venv/installed && $(BIN)/python -m benchmarks.gpu_check; fi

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
