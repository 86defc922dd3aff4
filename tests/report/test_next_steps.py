from benchmarks.simulator import job
from orchestrator.report import terminal
from orchestrator.report.view import View
from tests.support.runs import ran, signed
from tests.support.scenarios import sick


def test_the_advice_after_a_failure_is_a_retest_that_a_shell_can_run():
    evidence, folder = sick(6, {3: "slow"}).run([job(scope="pair")]), "-a b/" + "c" * 99
    assert f"\n        orchestrator retest './{folder}'\n" in terminal.render(View(evidence, folder))


def test_a_signoff_names_each_run_to_retest():
    runs = ran(sick(6, {2: "slow", 3: "slow"}), [job()], suite="a"), ran(sick(6, {5: "slow"}), [job()], suite="b")
    assert [command for _, command in signed(*runs).next_steps if command] == [
        f"orchestrator retest {runs[0].name} --nodes 'gpu[0002-0003]'",
        f"orchestrator retest {runs[1].name} --nodes gpu0005",
    ]
