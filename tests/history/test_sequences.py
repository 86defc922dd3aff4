"""Ordinary sequences of runs, through their folders, that once ended with a bad or unmeasured node accepted."""

import os
import time

import pytest

from benchmarks.simulator import job
from orchestrator.driver.folders import read_evidence
from orchestrator.history.compare import compare
from orchestrator.model.health import KernelError
from orchestrator.report.view import View
from orchestrator.util.errors import InputError
from tests.support import nccl_logs
from tests.support.fleets import FLOOR, N1, N2, N3, N4, fleet
from tests.support.scenarios import each, name, sick
from tests.support.weeks import DAY, Operator, TrueFleet, verdicts

GEMM = job("gemm", accept={"min": 600}, params={"work": "gemm"})
BURN = job("burn", accept=FLOOR, params={"work": "burn", "duration": 600}, timeout=1200)
DISK = job("disk", "node", FLOOR, params={"work": "disk"}, workload="storage", subject="host")
NET = job("net", "pair", FLOOR, params={"work": "net"})
OPEN = "inconclusive"


@pytest.fixture
def user(tmp_path):
    return Operator(TrueFleet(4), tmp_path)


def plan_of(user, *jobs, **changes):
    return user.machines.plan(list(jobs), nodes=user.machines.names).model_copy(update=changes)


def imported(user, work, speeds, **cluster):
    rows = [(node, work, speed) for node, speed in speeds.items()]
    return user.import_(user.save(f"{len(user.runs)}.csv", rows), **cluster)


def test_every_node_owes_every_imported_test(user):
    imported(user, "gemm", dict.fromkeys("abcdef", 100))
    imported(user, "memtest", dict.fromkeys("abc", 100))
    assert verdicts(user.signoff()) == dict.fromkeys("def", OPEN)


def test_two_files_of_one_name_are_two_suites(user):
    user.run(plan_of(user, GEMM))
    user.run(plan_of(user, BURN.model_copy(update={"name": "gemm"}), selected=[N1]))
    assert verdicts(user.signoff()) == dict.fromkeys((N2, N3, N4), OPEN)


@pytest.mark.parametrize("slow_first", [True, False])
@pytest.mark.parametrize("slow", [3, 4])
def test_peers_come_from_all_runs(user, slow, slow_first):
    user.machines = sick(7, each(slow, 50) | each(range(slow + 1, 8), 100))
    parts = user.machines.names[:slow], user.machines.names[slow:]
    for nodes in parts if slow_first else parts[::-1]:
        user.run(plan_of(user, job(), selected=nodes))
    assert verdicts(user.signoff()) == dict.fromkeys(parts[0], OPEN)


def test_nodes_that_are_imported_one_by_one_are_each_others_peers(user):
    for node, speed in {"a": 100, "b": 101, "c": 50, "d": 102}.items():
        imported(user, "gemm", {node: speed}, nodes=list("abcd"))
    assert verdicts(user.signoff()) == {"c": OPEN}


@pytest.mark.parametrize("off", [{"wrong": "N/A"}, {"header": " validation: 0 graph: 0"}])
def test_wrong_values_are_not_cleared_by_a_test_that_does_not_check_them(user, off):
    def log(node, busbw=400, header="", **more):
        path = user.folder / f"{node}-{len(user.runs)}.log"
        path.write_text(nccl_logs.log([node], busbw, each=8, **more).replace("2(factor)", "2(factor)" + header))
        os.utime(path, (user.now, user.now))
        return path

    user.import_(*map(log, "abc"), log("d", wrong=3, ending="6 FAILED"))
    user.import_(log("d", **off))
    assert verdicts(user.signoff()) == {"d": "fail"}
    assert "did not check the values" in user.signoff().nodes["d"].findings[0].message
    user.import_(log("d", 401))
    assert verdicts(user.signoff()) == {}


@pytest.mark.parametrize("first_is_resumed_first", [True, False])
def test_a_pass_from_before_an_interruption_is_older_than_a_failure_after_it(user, first_is_resumed_first):
    first, second = user.run(plan_of(user, BURN, GEMM), trials=1), user.run(plan_of(user, BURN, GEMM), trials=8)
    user.machines.faults[N4] = "slow GPU"
    for run in (first, second) if first_is_resumed_first else (second, first):
        user.resume(run)
    assert verdicts(user.signoff()) == {N4: "fail"}


@pytest.mark.parametrize("skews", [(30 * DAY, 0), (0, -30 * DAY)])
def test_a_retest_comes_after_its_run_whatever_the_clocks_say(user, skews):
    user.skew = skews[0]
    first = user.run(plan_of(user, GEMM))
    user.skew, user.machines.faults[N2] = skews[1], "slow GPU"
    user.retest([first], nodes=N2)
    assert verdicts(user.signoff()) == {N2: "fail"}
    user.machines.faults.clear()
    user.retest()
    assert verdicts(user.signoff()) == {}


@pytest.mark.parametrize("monday_is_given", [True, False])
def test_an_old_file_that_is_imported_again_clears_nothing(user, monday_is_given):
    monday = user.save("monday.csv", [(node, "gemm", 100) for node in "abcd"])
    user.import_(monday)
    imported(user, "gemm", dict.fromkeys("abc", 100) | {"d": 50})
    if monday_is_given:
        os.utime(monday, (user.now + 60, user.now + 60))  # As a copy would be.
    user.import_(monday)
    view = user.signoff(user.runs[not monday_is_given :])
    assert verdicts(view) == {"d": "fail"}
    assert "its reading is the older one" in view.nodes["d"].findings[0].message
    imported(user, "gemm", {"d": 99})
    assert verdicts(user.signoff()) == {}


def test_an_import_cannot_show_what_the_cluster_file_expects(user):
    rows = "".join(f"{node},{gpu},gemm,speed,100,higher\n" for node in "abc" for gpu in range(4))
    (user.folder / "m.csv").write_text("nodes,device,job,metric,value,better\n" + rows)
    user.import_(user.folder / "m.csv")
    assert verdicts(user.signoff(cluster=user.file("four.yaml", gpus_per_node=4))) == {}
    for expected in ({"gpus_per_node": 8}, {"versions": {"driver": "580"}}, {"require_health": ["nvml"]}):
        view = user.signoff(cluster=user.file("sold.yaml", **expected))
        assert verdicts(view) == dict.fromkeys("abc", OPEN)
        assert view.next_steps[0][1].startswith("orchestrator run quick --cluster")


def numbered(machines, off=(), has_ids=True):
    """The inventory of hosts that are all called ubuntu, numbered as a run numbers them. `off` are switched off."""
    on = [node for node in machines.nodes() if node.name not in off]
    return [
        node.model_copy(
            update={
                "name": f"ubuntu-{number}",
                "host": "ubuntu",
                "address": f"10.0.0.{node.name[-1]}",
                "machine_ids": ["board:cloned", *[f"nic:{node.name}"] * has_ids],
            }
        )
        for number, node in enumerate(on, 1)
    ]


@pytest.mark.parametrize("has_ids", [True, False])
def test_another_machine_under_a_nodes_name_does_not_clear_it(user, has_ids):
    for off in ((), (N2,)):
        machines = user.machines = fleet(4)
        found = numbered(machines, off, has_ids)
        machines.nodes = lambda found=found: found
        machines.compute = lambda node, index, off=off: 200 if node == "ubuntu-2" and not off else 700
        user.run(machines.plan([job(accept=FLOOR)]))
    view = user.signoff()
    assert (verdicts(view), list(view.nodes)) == ({"ubuntu-2": "fail"}, [f"ubuntu-{n}" for n in range(1, 5)])


def test_a_machine_that_takes_anothers_place_starts_afresh_and_one_that_is_renamed_keeps_its_findings(user):
    def run(ids, faults, *jobs, **changes):
        machines = user.machines = sick(4, faults)
        found = [
            node.model_copy(
                update={
                    "machine_ids": [f"board:{mark}"],
                    "devices": [d.model_copy(update={"uuid": None}) for d in node.devices],
                }
            )
            for node, mark in zip(machines.nodes(), ids, strict=True)
        ]
        machines.nodes = lambda: found
        user.run(plan_of(user, *jobs, **changes))

    run("abcd", {2: "slow"}, GEMM)
    run("acbe", {}, BURN)
    assert verdicts(user.signoff()) == {N3: "fail", N4: OPEN}


def test_a_late_node_under_a_lax_cluster_file_is_open_under_the_strict_one(user):
    machines = user.machines = fleet(5)
    racks = {"a": machines.names[:4], "b": machines.names[4:]}
    strict = user.file("strict.yaml", nodes=machines.names, racks=racks)
    plan = machines.plan([job("net", "pair", FLOOR)], nodes=machines.names)
    plan = plan.model_copy(update={"cluster": plan.cluster.model_copy(update={"racks": racks})})
    user.run(plan.model_copy(update={"excluded": [name(5)]}))
    machines.slow_nics[name(5)] = 0.5
    lax = plan.cluster.model_copy(update={"oversubscription": 4})
    user.run(plan.model_copy(update={"cluster": lax, "selected": [N1, N2, name(5)]}))
    assert user.signoff(user.runs[1:]).nodes[name(5)].verdict == "pass"
    assert verdicts(user.signoff(cluster=strict)) == verdicts(user.signoff()) == {name(5): OPEN}


def test_a_first_look_under_lax_rules_does_not_pass_a_node_that_misses_the_real_ones(user):
    user.machines.faults[N2] = "slow GPU"
    user.run(plan_of(user, job("gemm", accept={"min": 1}, params=GEMM.params)))
    user.machines.away = {N2}
    user.run(plan_of(user, GEMM))
    assert verdicts(user.signoff()) == {N2: OPEN}


def test_another_script_is_other_work_and_a_new_file_beside_it_is_not(user):
    user.machines.faults[N2] = "slow GPU"
    first = user.run(plan_of(user, GEMM, working_files={"run.sh": "1"}))
    user.machines.faults.clear()
    user.run(plan_of(user, GEMM, selected=[N2], working_files={"run.sh": "2"}))
    assert verdicts(user.signoff())[N2] == "fail"
    beside = user.run(plan_of(user, GEMM, selected=[N2], working_files={"run.sh": "1", "notes.yaml": "3"}))
    assert verdicts(user.signoff([first, beside])) == {}


def test_a_node_that_died_under_load_must_bear_that_load_again(user):
    user.machines.faults[N2] = "dies in burn"
    user.run(plan_of(user, GEMM, BURN))
    user.run(plan_of(user, job("true", "node", FLOOR, params={"work": "none"}), suite="other"))
    assert verdicts(user.signoff()) == {N2: "fail"}
    user.machines.faults.clear()
    user.retest()
    assert verdicts(user.signoff()) == {}


@pytest.mark.parametrize("later", ["gpu4.hall.example.com", "GPU4"])
def test_a_node_is_one_node_however_its_name_is_spelled(user, later):
    imported(user, "gemm", {f"gpu{n}": 100 for n in range(1, 5)})
    imported(user, "gemm", {f"gpu{n}": 101 for n in range(1, 4)} | {later: 50})
    view = user.signoff(cluster=user.file("cluster.yaml", nodes="gpu[1-4]"))
    assert verdicts(view) == verdicts(user.signoff()) == {"gpu4": "fail"}


def test_a_short_name_that_may_be_two_nodes_is_refused(user):
    imported(user, "gemm", dict.fromkeys(("a", "b", "gpu4"), 100))
    imported(user, "gemm", dict.fromkeys(("a", "gpu4.east", "gpu4.west"), 100))
    with pytest.raises(InputError, match=r"'gpu4' may be gpu4\.east or gpu4\.west"):
        user.signoff()


def test_a_damaged_block_stands_until_a_repair_is_noted_or_the_disk_is_another(user):
    def noted(part, days):
        at = time.strftime("%Y-%m-%dT%H:%MZ", time.gmtime(began + days * DAY))
        return user.file("notes.yaml", repairs=[{"node": N2, "part": part, "at": at}])

    user.machines.faults[N2], began = "bad disk", user.now + DAY
    user.run(plan_of(user, DISK))
    user.machines.is_unlucky = False
    user.retest()
    assert verdicts(user.signoff()) == {N2: "fail"}
    assert "have the disk of gpu0002 replaced" in user.signoff().next_steps[0][0]
    assert verdicts(user.signoff(notes=noted("NVMe disk", 0.5))) == {}
    same_day = user.file(
        "day.yaml", repairs=[{"node": N2, "part": "disk", "at": time.strftime("%F", time.gmtime(began))}]
    )
    assert verdicts(user.signoff(notes=same_day)) == {N2: "fail"}
    for part, days in (("fan", 0.5), ("GPU driver", 0.5), ("NVMe firmware", 0.5), ("disk", -0.5), ("disk", 1.5)):
        assert verdicts(user.signoff(notes=noted(part, days))) == {N2: "fail"}
    user.machines.repair(N2)
    user.retest()
    assert verdicts(user.signoff()) == {}


def on(user, plan, nodes, device="cuda"):
    """A run that finds these nodes."""
    run = user.machines.run
    user.machines.run = lambda *arguments, **options: run(*arguments, nodes=nodes, device=device, **options)
    user.run(plan)
    del user.machines.run


def follow_the_advice(user, **files):
    for _, command in user.signoff(**files).next_steps:
        if command:
            user.follow(command)
    return user.signoff(**files).report.verdict


def test_a_slow_majority_stays_in_doubt_when_the_fast_nodes_come_late(user):
    user.machines = sick(17, each(13, 350))
    on(user, plan_of(user, job()), user.machines.nodes()[:13])
    user.retest()
    assert verdicts(user.signoff()) == dict.fromkeys(user.machines.names[:13], OPEN)


def test_a_slow_node_does_not_become_the_median_by_being_measured_often(user):
    for turn, node in enumerate("abcdecccccc"):
        imported(user, "gemm", {node: (50 if node == "c" else 100) + turn / 10}, nodes=list("abcde"))
    assert verdicts(user.signoff()) == {"c": OPEN}


def test_one_node_that_has_a_shared_cpu_to_itself_puts_no_other_in_doubt(user):
    for faults, selected in (({2: 100}, None), ({2: 2000}, [N2])):
        user.machines = sick(4, faults)
        on(user, plan_of(user, job(scope="node"), selected=selected), user.machines.nodes(), "cpu")
    assert verdicts(user.signoff()) == {}


def test_runs_that_differ_by_noise_do_not_raise_each_others_limits(user):
    for usual in (700, 714):
        user.machines = sick(8, each(8, usual) | {8: 0.903 * usual + 6 * (usual == 700)})
        user.run(plan_of(user, job()))
    assert verdicts(user.signoff()) == {}


@pytest.mark.parametrize("how", ["with a new file", "with a row added"])
def test_old_rows_clear_nothing(user, how):
    rows = [(node, "gemm", 100 + turn) for node in "abcd" for turn in range(3)]
    monday = user.save("monday.csv", rows)
    user.import_(monday)
    imported(user, "gemm", dict.fromkeys("abc", 100) | {"d": 50})
    if how == "with a new file":
        user.import_(monday, user.save("wednesday.csv", [("d", "gemm", 51)]))
    else:
        user.import_(user.save("monday.csv", [*rows, ("e", "gemm", 100)]))
    assert verdicts(user.signoff()) == {"d": "fail"}


def test_a_direction_that_changes_between_imports_is_refused(user):
    imported(user, "gemm", dict.fromkeys("abc", 100))
    path = user.save("other.csv", [("a", "gemm", 100)])
    path.write_text(path.read_text().replace("higher", "lower"))
    user.import_(path)
    with pytest.raises(InputError, match="a higher speed is better in one run"):
        user.signoff()
    assert compare(*map(read_evidence, user.runs), 5).nodes_compared == 1


def test_rules_that_no_reading_can_meet_together_are_not_signed_but_can_be_compared(user):
    user.run(plan_of(user, GEMM))
    user.run(plan_of(user, job("gemm", accept={"max": 500}, params={"work": "gemm"})))
    with pytest.raises(InputError, match="must be over 600 in one run, and under 500 in another"):
        user.signoff()
    changes = compare(*map(read_evidence, user.runs), 5).changes
    assert [(one.subject, one.old, one.new) for one in changes] == [("verdict", "pass", "fail")] * 4


@pytest.mark.parametrize("is_late", [True, False])
def test_an_import_of_some_of_a_nodes_gpus_is_open_and_must_be_imported_again(user, is_late):
    def by_gpu(file, gpus):
        rows = (f"{node},{n},gemm,speed,100,higher\n" for node, count in gpus.items() for n in range(count))
        (user.folder / file).write_text("nodes,device,job,metric,value,better\n" + "".join(rows))
        return user.import_(user.folder / file, nodes=user.machines.names)

    by_gpu("first.csv", dict.fromkeys((N1, N2, N3), 2) | ({} if is_late else {N4: 1}))
    if is_late:
        by_gpu("late.csv", {N4: 1})
    user.run(plan_of(user, GEMM))
    view = user.signoff()
    assert verdicts(view) == {N4: OPEN}
    assert [command.split()[1] for _, command in view.next_steps if command] == ["import"]
    by_gpu("whole.csv", {N4: 2})
    assert verdicts(user.signoff()) == {}


def test_a_node_that_lacks_a_gpu_is_open_although_it_ran_first_and_alone(user):
    first, *others = user.machines.nodes()
    found = [first.model_copy(update={"gpus": 1, "devices": first.devices[:1]}), *others]
    for node in found:
        on(user, plan_of(user, GEMM, selected=[node.name]), found)
    assert verdicts(user.signoff()) == {N1: OPEN}


def test_a_tray_that_ran_alone_still_owes_its_nvlink_domain(user):
    user.machines = fleet(7)
    found = [node.model_copy(update={"nvlink_domain": "ab"[n > 3]}) for n, node in enumerate(user.machines.nodes())]
    jobs = job(accept=FLOOR), job("domain", "group", FLOOR, group="nvlink-domain")
    for part in (slice(4), slice(4, 6), slice(6, 7)):
        on(user, plan_of(user, *jobs, selected=user.machines.names[part]), found)
    assert verdicts(user.signoff()) == {name(7): OPEN}


def test_a_rack_that_only_ran_by_itself_has_not_shown_its_uplink(user):
    user.machines = fleet(12, rack_size=4)
    for part in (slice(8), slice(8, 12)):
        user.run(plan_of(user, NET, selected=user.machines.names[part]))
    assert "some racks only ever ran by themselves" in user.signoff().report.findings[0].message
    assert follow_the_advice(user) == "pass"


def test_a_run_that_died_before_it_found_nodes_does_not_make_cpus_stand_for_gpus(user):
    plan = plan_of(user, GEMM)
    record = user.run(plan) / "events.jsonl"
    record.write_text(record.read_text().splitlines(keepends=True)[0])
    on(user, plan, user.machines.nodes()[:3])
    on(user, plan, user.machines.nodes(), "cpu")
    assert verdicts(user.signoff()) == {N4: OPEN}


def test_what_was_measured_before_a_gpu_was_replaced_does_not_count(user):
    run = user.run(plan_of(user, GEMM, BURN), trials=5)
    saved = user.save("hpl.csv", [(node, "hpl", 100) for node in user.machines.names])
    user.machines.new_gpus[N1] += 1
    user.resume(run)
    assert verdicts(View(read_evidence(run))) == {N1: OPEN}
    user.retest()
    user.import_(saved)
    assert verdicts(user.signoff()) == {N1: OPEN}


def test_a_node_whose_slow_network_is_waived_is_no_partner(user):
    user.machines = TrueFleet(8)
    user.machines.faults, user.machines.away = dict.fromkeys((N1, N3), "slow NIC"), {N2}
    user.run(plan_of(user, GEMM, NET))
    user.machines.away = set()
    notes = user.file("notes.yaml", waivers=[{"node": [N1, N3], "check": "net", "reason": "a discount"}])
    assert follow_the_advice(user, notes=notes) == "pass"


def test_a_link_goes_with_a_node_that_is_sent_back(user):
    user.machines = TrueFleet(6)
    user.machines.slow_links = {(N1, N2): 0.5}
    user.run(plan_of(user, NET.model_copy(update={"rounds": "all"})))
    kept = user.file("cluster.yaml", nodes=user.machines.names[1:])
    assert (user.signoff().report.verdict, user.signoff(cluster=kept).report.verdict) == ("fail", "pass")


def test_a_hardware_error_in_two_suites_takes_one_retest_of_both_loads(user):
    error, read = KernelError(kind="Xid", code=79, pci="0000:10:00.0", last_line="Xid 79"), user.machines.health
    for jobs in ([GEMM], [BURN]):
        logs = iter(([], [error]))
        user.machines.health = lambda node, logs=logs: read(node).model_copy(
            update={"kernel_errors": next(logs) if node == N2 else []}
        )
        user.run(plan_of(user, *jobs, suite=jobs[0].name))
    user.machines.health = read
    assert verdicts(user.signoff()) == {N2: "fail"}
    assert follow_the_advice(user) == "pass"


def test_a_retest_of_one_run_takes_the_new_nodes_of_the_signed_file(user):
    user.run(user.machines.plan([GEMM]).model_copy(update={"selected": [N1, N2, N3]}))
    assert follow_the_advice(user, cluster=user.file("cluster.yaml", nodes=user.machines.names)) == "pass"
