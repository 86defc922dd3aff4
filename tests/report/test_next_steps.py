from benchmarks.simulator import job
from orchestrator.report import terminal
from orchestrator.report.view import View
from tests.support.fleets import FLOOR
from tests.support.runs import ran, signed
from tests.support.scenarios import each, sick
from tests.support.scenarios import run as scenario


def test_the_advice_after_a_failure_is_a_retest_that_a_shell_can_run():
    evidence, folder = sick(6, {3: "slow"}).run([job(scope="pair")]), "-a b/" + "c" * 99
    assert f"\n        orchestrator retest './{folder}'\n" in terminal.render(View(evidence, folder))


def advised(*runs, **options):
    return [command for _, command in signed(*runs, **options).next_steps if command]


def test_a_signoff_advises_one_retest_of_all_its_runs():
    runs = ran(sick(6, {2: "slow", 3: "slow"}), [job()], suite="a"), ran(sick(6, {5: "slow"}), [job()], suite="b")
    assert advised(*runs) == [f"orchestrator retest {runs[0].name} {runs[1].name}"]


def test_the_advice_for_one_run_names_the_nodes_and_jobs_that_it_left_out():
    machines = sick(3, {})
    run = ran(
        machines,
        machines.plan([job(accept={"min": 1}), job("other", "node")], nodes=machines.names),
        [1, 2],
        only=["gemm"],
    )
    assert advised(run) == [f"orchestrator retest {run.name} --nodes 'gpu[0001-0003]' --only gemm --only other"]


def steps_of(evidence):
    steps = View(evidence).next_steps
    return " ".join(step for step, _ in steps), [command.split()[1] for _, command in steps if command]


def test_an_absent_node_is_resumed_and_not_retested():
    machines = sick(4, {})
    words, commands = steps_of(machines.run(machines.plan([job()], nodes=[*machines.names, "late"])))
    assert (words, commands) == ("when late is ready, go on", ["resume"])


def test_a_set_up_error_is_resumed_or_run_anew_and_never_retested():
    words, commands = steps_of(sick(4, each(4, "setup")).run([job()]))
    assert commands == ["resume"] and words.endswith("start a new run")


def test_a_job_without_peers_needs_a_new_run():
    words, commands = steps_of(sick(1, {}).run([job()]))
    assert not commands and words.startswith("start a new run")


def test_a_failed_rack_has_its_evidence_and_the_list_of_usable_nodes():
    steps = View(scenario(12, {"r0": "slow"}, "pair", FLOOR, rack_size=4)).next_steps
    assert steps == [
        ("list the nodes that are usable now", "orchestrator report RUN --format passed-nodes"),
        ("send the vendor the evidence in RUN/racks/", ""),
        ("after a repair, test again", "orchestrator retest RUN"),
    ]
