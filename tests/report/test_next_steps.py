from benchmarks.simulator import job
from orchestrator.report import terminal
from orchestrator.report.view import View
from tests.support.runs import ran, signed
from tests.support.scenarios import sick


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
