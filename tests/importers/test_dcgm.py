import copy
import json
from pathlib import Path

import pytest

from orchestrator.importers import dcgm
from orchestrator.importers.input_file import InputFile
from orchestrator.util.errors import InputError
from tests.support.commands import shared_data
from tests.support.imports import imported, saved


def error(text, number, category):
    return {"warning": text, "error_id": number, "error_category": category, "error_severity": 4}


FAULTY = error("Found 12 faulty memory elements on GPU 1.", 52, 10)
PERSISTENCE = error("Persistence Mode: Persistence mode for GPU 1 is disabled.", 29, 8)
NO_MEMORY = error("Couldn't allocate at least 75.0% of GPU memory on GPU 1", 56, 8)
BUSY = error("Error using CUDA API cuCtxCreate: 'CUDA-capable device(s) is/are busy or unavailable'", 51, 6)
NO_ECC = error("ECC Memory is not turned on or is unsupported. Skipping test.", 60, 10)
NARROW = error("GPU 1 is running at PCI link width 8X, which is below the minimum", 46, 13)


def on(index, status="Pass", *warnings, group="GPU", info=()):
    return {"entity_group": group, "entity_id": index, "status": status, "warnings": [*warnings], "info": [*info]}


def plugin(name, *results, summary=None):
    worst = "Fail" if any(one["status"] == "Fail" for one in results) else results[0]["status"] if results else "Skip"
    repeated = [warning for one in results for warning in one["warnings"]]
    return {"name": name, "results": [*results], "test_summary": summary or {"status": worst, "warnings": repeated}}


def new(*tests, software=None, device_id="2330", version="4.4.1"):
    """A report of DCGM 4 about two GPUs."""
    categories = [
        {"category": "Deployment", "tests": [software or plugin("software", on(0), on(1))]},
        {"category": "Hardware", "tests": [*tests]},
    ]
    entities = [{"entity_id": index, "device_id": device_id} for index in (0, 1)]
    return {
        "DCGM Diagnostic": {"test_categories": categories},
        "entity_groups": [{"entity_group": "GPU", "entities": entities}],
        "metadata": {"version": version},
    }


def old(name, *results, category="Hardware"):
    tests = [{"name": name, "results": [*results]}]
    return {"DCGM GPU Diagnostic": {"test_categories": [{"category": category, "tests": tests}]}}


def burn(gigaflops=20000):
    said = "GPU {} calculated at approximately {:.2f} gigaflops during this test"
    return plugin("diagnostic", on(0, info=[said.format(0, 20000)]), on(1, info=[said.format(1, gigaflops)]))


def text_of(report):
    return report if isinstance(report, str) else json.dumps(report, indent=1)


def read(report):
    return dcgm.read(InputFile(Path("n1.json"), text_of(report)))


def troubles(report):
    return {(one.job, one.device): one.trouble.kind for one in read(report) if one.trouble}


def messages(report):
    return [one.trouble.message for one in read(report) if one.trouble]


def figures(report):
    return {(one.metric, one.device): one.value for one in read(report) if one.metric}


def refusal(report):
    with pytest.raises(InputError) as caught:
        read(report)
    return caught.value.problems[0]


def fleet(folder, *reports):
    return imported(*(saved(folder, text_of(one), f"n{n}.json") for n, one in enumerate(reports, 1)))


def verdicts(view):
    return {verdict: names for verdict in ("fail", "inconclusive") if (names := [*view.named(verdict)])}


@pytest.mark.parametrize("text", ["", "job,nodes\nDCGM Diagnostic,n1", '{"node": "n1"}\n', "# nThread 1 nGpus 8"])
def test_other_files_are_left_alone(text):
    assert read(text) is None


def test_real_output_gives_its_tests_and_steady_figures():
    text = (shared_data("dcgm") / "diag-r3.json").read_text()
    assert troubles(text) == {("dcgm-eud", 0): "skipped"}
    assert figures(text) == pytest.approx(
        {("tflops", 0): 11.10302, ("host_to_gpu_gb_per_sec", 0): 13.11, ("gpu_to_host_gb_per_sec", 0): 13.15}
    )
    values = read(text)
    assert {(one.only_informs, one.better) for one in values if one.metric} == {(True, "higher")}
    assert {("dcgm-inforom", None), ("dcgm-gpu-memory", 0)} < {(one.job, one.device) for one in values}
    assert '"PCIe"' in text.splitlines()[next(one.line for one in values if one.job == "dcgm-pcie") - 1]


@pytest.mark.parametrize(
    "report",
    [
        old("GPU Memory", {"gpu_ids": "1", "status": "Fail", "warnings": FAULTY["warning"]}),
        old("GPU Memory", {"gpu_ids": [1], "status": "FAIL", "warnings": [FAULTY["warning"]]}),
        old("GPU Memory", {"gpu_id": "1", "status": "Fail", "warnings": [FAULTY]}),
        old("GPU Memory", None, {"gpu_id": 1, "status": "Fail", "warnings": FAULTY}),
        new(plugin("memory", on(0), on(1, "Fail", FAULTY))),
    ],
)
def test_every_layout_gives_the_same_failure(report):
    assert troubles(report) == {("dcgm-gpu-memory", 1): "error"}
    assert messages(report)[0].endswith("failed: Found 12 faulty memory elements on GPU 1")


@pytest.mark.parametrize(
    ("status", "warnings", "kind"),
    [
        ("Fail", [], "unknown"),
        ("Fail", [NARROW | {"error_severity": 5}], "error"),
        ("Fail", [NARROW["warning"]], "error"),
        ("Fail", [error("EUD found a defect", 95, 7)], "error"),
        ("Fail", [error("Error using CUDA API cuMemcpy: 'uncorrectable ECC error encountered'", 51, 6)], "error"),
        ("Fail", [BUSY, FAULTY], "error"),
        ("Fail", [BUSY], "setup"),
        ("Fail", [BUSY["warning"]], "setup"),
        ("Fail", [NO_MEMORY["warning"]], "setup"),
        ("Fail", [error("The EUD could not be started", 91, 7)], "setup"),
        ("Fail", [error("Enforced power limit on GPU 1 set to 200.0, which is too low", 72, 14)], "setup"),
        ("Warn", [], "tool_warning"),
        ("Pass", [NARROW], "tool_warning"),
        ("Pass", [NO_MEMORY], "unmeasured"),
        ("Skip", [error("The memory test is skipped.", 48, 3)], "unmeasured"),
        ("Skip", [error("Skipping test Memory because ECC is not enabled on GPU 1", 55, 10)], "unmeasured"),
        ("Skip", [NO_ECC], "skipped"),
        ("Skip", [error("Test was aborted early due to user signal", 47, 8)], "unmeasured"),
        ("Skip", [FAULTY], "error"),
        ("Not Run", [], "unmeasured"),
        ("Passable", [], "unreadable"),
    ],
)
def test_how_a_test_ended(status, warnings, kind):
    info = ["Host to GPU bandwidth:\t\t12.50 GB/s"]
    values = [one for one in read(new(plugin("pcie", on(0), on(1, status, *warnings, info=info)))) if one.device == 1]
    assert values[0].trouble.kind == kind
    assert [one.value for one in values[1:]] == ([12.5] if kind == "tool_warning" else [])
    assert bool(values[0].trouble.remedy) == (kind not in ("error", "unknown", "skipped"))


@pytest.mark.parametrize(
    ("name", "warning", "job", "kind"),
    [
        ("Blacklist", "Found driver on the blacklist: nouveau", "denylist", "setup"),
        ("Persistence Mode", "", "persistence-mode", "setup"),
        ("Inforom", "", "inforom", "unknown"),
        ("Inforom", "A corrupt InfoROM has been detected in GPU 0.", "inforom", "error"),
        ("Inforom", "Could not query field inforom_config_valid for GPU 0", "inforom", "setup"),
        ("Page Retirement/Row Remap", "A pending retired page was detected", "page-retirement-row-remap", "error"),
    ],
)
def test_old_deployment_checks(name, warning, job, kind):
    report = old(name, {"status": "Fail", "warnings": warning}, category="Deployment")
    assert troubles(report) == {(f"dcgm-{job}", None): kind}


def test_the_software_test_is_the_nodes_and_names_the_gpu_with_the_worst_error():
    settings = new(software=plugin("software", on(0), on(1, "Fail", PERSISTENCE)))
    assert troubles(settings) == {("dcgm-software", None): "setup"}
    remap = error("Page Retirement/Row Remap: row remappings are pending", 85, 10)
    both = new(software=plugin("software", on(0, "Fail", PERSISTENCE), on(1, "Fail", PERSISTENCE, remap)))
    (value,) = (one for one in read(both) if one.job == "dcgm-software")
    assert value.trouble[:2] == ("error", f"DCGM's software test on GPU 1 failed: {remap['warning']}")


@pytest.mark.parametrize(("cause", "kinds"), [(FAULTY, ("unmeasured", "error")), (BUSY, ("setup", "setup"))])
def test_a_gpu_that_fails_for_its_neighbours_error_is_not_blamed(cause, kinds):
    assert tuple(troubles(new(plugin("memory", on(0, "Fail"), on(1, "Fail", cause)))).values()) == kinds


def test_a_failure_may_give_its_reason_as_info():
    report = old("PCIe", {"gpu_id": "0", "status": "Fail", "info": "GPU 0 API call cudaStreamCreate failed: 'busy'"})
    assert troubles(report) == {("dcgm-pcie", 0): "setup"}


def test_a_failure_that_names_no_gpu_is_the_runs_and_withholds_the_figures():
    summary = burn() | {"test_summary": {"status": "Fail"}}
    switch = plugin("diagnostic", *burn()["results"], on(1, "Fail", error("Fatal errors", 15, 12), group="NvSwitch"))
    for test, kind in ((summary, "unknown"), (switch, "error")):
        unproven = {("dcgm-diagnostic", gpu): "unmeasured" for gpu in (0, 1)}
        assert troubles(new(test)) == {("dcgm-run", None): kind} | unproven
        assert not figures(new(test))
    assert "on NvSwitch 1 failed" in messages(new(switch))[0]


def test_a_cpu_is_not_taken_for_a_gpu():
    report = new(plugin("cpu_eud", on(0, group="CPU"), on(1, "Fail", group="CPU")))
    assert troubles(report) == {("dcgm-cpu-eud", None): "unknown"}


@pytest.mark.parametrize(
    ("test", "kinds"),
    [
        (plugin("eud"), {0: "skipped", 1: "skipped"}),
        ({"name": "eud"}, {0: "skipped", 1: "skipped"}),
        (plugin("eud", on(0)), {1: "unmeasured"}),
        (plugin("eud", summary={"status": "Pass"}), {0: "unmeasured", 1: "unmeasured"}),
        (
            plugin("eud", on(0, "Skip"), on(1, "Skip"), summary={"status": "Skip", "info": "9 mb of memory is free"}),
            {0: "unmeasured", 1: "unmeasured"},
        ),
    ],
)
def test_a_gpu_without_a_result_does_not_pass(test, kinds):
    assert troubles(new(burn(), test)) == {("dcgm-eud", gpu): kind for gpu, kind in kinds.items()}


def test_the_run_does_not_pass_by_itself():
    lacking = plugin("memory", on(0, "Skip", NO_ECC), on(1, "Skip", NO_ECC))
    assert troubles(new(lacking))["dcgm-run", None] == "unmeasured"
    assert ("dcgm-run", None) not in troubles(new(lacking, burn()))
    assert troubles(old("PCIe", {"status": "Pass"})) == {("dcgm-run", None): "unreadable"}


def test_gpus_that_share_a_result_keep_their_own_figures():
    info = ["GPU 1 Host to GPU bandwidth:\t\t11.00 GB/s", "GPU 0 Host to GPU bandwidth:\t\t12.00 GB/s"]
    report = old("PCIe", {"gpu_ids": "0,1,2", "status": "Pass", "info": info})
    assert figures(report) == {("host_to_gpu_gb_per_sec", 0): 12, ("host_to_gpu_gb_per_sec", 1): 11}


@pytest.mark.parametrize("beside", [{}, new(burn())["DCGM Diagnostic"]])
def test_a_runtime_error_never_passes(beside):
    report = {"DCGM Diagnostic": beside | {"runtime_error": "Error: DCGM is paused.\n\x1b[0m" + "and so on " * 99}}
    assert troubles(report) == {("dcgm-run", None): "setup"}
    (message,) = messages(report)
    assert "DCGM is paused" in message and message.isprintable() and len(message) < 300


def test_iterations_are_of_one_node_and_the_worst_counts():
    failed = new(plugin("diagnostic", on(0), on(1, "Fail", FAULTY)))
    report = {"Overall Result": "Fail", "iterations": [new(burn()), failed]}
    assert troubles(report) == {("dcgm-diagnostic", 1): "error"}
    assert figures(report) == {("dcgm_4_4_tflops", 0): 20}
    cut_short = {"Overall Result": "Fail", "iterations": [new(burn()), None]}
    assert troubles(cut_short) == {("dcgm-run", None): "unreadable"}
    killed = text_of({"DCGM Diagnostic": {"runtime_error": "Killed"}}) + "\n" + text_of(cut_short)
    assert troubles(killed) == {("dcgm-run", None): "setup"}


def test_a_shells_lines_are_passed_over():
    report = text_of(new(burn(15000)))
    assert figures(f"$ dcgmi diag -r 3 -j\n{{ date; }}\n{report}\nreal 4m2s {{\n")["dcgm_4_4_tflops", 1] == 15


@pytest.mark.parametrize(
    ("report", "words", "line"),
    [
        (json.dumps(new()) + "\nn2:\n" + json.dumps(new()), "second report", 3),
        (json.dumps(new()) + '\n{"DCGM Diagnostic": {"test_c', "second report", 2),
        ('\n\n{"DCGM Diagnostic": {"test_categories": [', "not valid JSON", 3),
        ('n1: {\nn1: "DCGM Diagnostic" : {}\nn1: }', "no line begins", 2),
        ({"DCGM Diagnostic": {"test_categories": []}}, "no tests", 1),
        ({"DCGM Diagnostic": None}, "should be an object", 1),
        (old("PCIe", {"gpu_id": "-1", "status": "Pass"}), "results/0/gpu_id", 1),
        (old("PCIe", {"gpu_id": "0"}), "results/0/status", 1),
        ("Successfully ran diagnostic for group.\n+---+\n", "table", 1),
    ],
)
def test_bad_input_is_refused(report, words, line):
    problem = refusal(report)
    assert words in problem.message and problem.line == line


def places(document, path=()):
    items = document.items() if isinstance(document, dict) else enumerate(document)
    for key, value in items:
        yield (*path, key)
        yield from places(value, (*path, key)) if isinstance(value, dict | list) else ()


@pytest.mark.parametrize("wrong", [None, 1.5, "", "\ud800", [[]], {}])
def test_no_wrong_type_gives_a_traceback(wrong):
    sound, refused = new(plugin("memory", on(1, "Fail", FAULTY, info=["Allocated"]))), 0
    for *path, last in places(sound):
        report = inner = copy.deepcopy(sound)
        for key in path:
            inner = inner[key]
        inner[last] = wrong
        try:
            repr(read(report)).encode()
        except InputError:
            refused += 1
    assert refused


def test_a_fleet_fails_its_faulty_and_its_slow_node_only(tmp_path):
    faulty = new(plugin("diagnostic", burn()["results"][0], on(1, "Fail", FAULTY)))
    unset = new(burn(), software=plugin("software", on(0), on(1, "Fail", PERSISTENCE)))
    paused = {"DCGM Diagnostic": {"runtime_error": "DCGM is paused"}}
    view = fleet(tmp_path, new(burn()), faulty, new(burn(16000)), unset, paused, new(burn(19500)))
    assert verdicts(view) == {"fail": ["n2", "n3"], "inconclusive": ["n4", "n5"]}


def test_a_failure_of_no_gpu_leaves_the_other_nodes_judged(tmp_path):
    odd = new(burn() | {"test_summary": {"status": "Fail"}})
    assert verdicts(fleet(tmp_path, new(burn()), new(burn()), odd, new(burn(16000)))) == {"fail": ["n3", "n4"]}


def test_a_test_that_declined_a_busy_gpu_fails_nobody(tmp_path):
    in_use = error("The memory copy utilization for the GPU: 1 is greater than 10%.", 38, 10)
    good, busy = plugin("nvbandwidth", on(0), on(1)), plugin("nvbandwidth", on(0, "Fail"), on(1, "Fail", in_use))
    view = fleet(tmp_path, new(good), new(busy), new(good))
    assert verdicts(view) == {"inconclusive": ["n2"]}
    assert "idle GPUs" in view.nodes["n2"].findings[0].remedy


@pytest.mark.parametrize("others", [[], [burn()]])
def test_tests_that_were_skipped_everywhere_pass_nobody(tmp_path, others):
    skipped = [plugin(name, on(0, "Skip"), on(1, "Skip")) for name in ("pcie", "memory")]
    view = fleet(tmp_path, *[new(*skipped, *others)] * 3)
    assert verdicts(view) == {"inconclusive": ["n1", "n2", "n3"]}
    assert "is_allowed=true" in view.nodes["n1"].findings[0].remedy


@pytest.mark.parametrize("nodes", [1, 3])
def test_faulty_memory_needs_no_good_node_and_a_missed_limit_does(tmp_path, nodes):
    weak = error("Max power of 500.0 did not reach desired power minimum target_power of 525.0 for GPU 1", 63, 14)
    faulty, low, good = (new(plugin("x", on(0), one)) for one in (on(1, "Fail", FAULTY), on(1, "Fail", weak), on(1)))
    names = [f"n{n + 1}" for n in range(nodes)]
    assert verdicts(fleet(tmp_path, *[faulty] * nodes)) == {"fail": names}
    assert verdicts(fleet(tmp_path, *[low] * nodes)) == {"inconclusive": names}
    assert verdicts(fleet(tmp_path, *[low] * nodes, good)) == {"fail": names}


@pytest.mark.parametrize("other", [{"device_id": "20b2"}, {"version": "4.1.0"}])
def test_another_model_or_release_is_not_slow(tmp_path, other):
    assert "fail" not in verdicts(fleet(tmp_path, *[new(burn())] * 4, new(burn(9000), **other)))


@pytest.mark.parametrize("level", [1, 2, 3])
def test_one_real_node_passes_without_peers(level):
    view = imported(shared_data("dcgm") / f"diag-r{level}.json", hosts=["n1"])
    assert list(view.nodes) == ["n1"] and not verdicts(view)
