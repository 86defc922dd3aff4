from benchmarks.simulator import job
from orchestrator.report.view import View
from tests.support.fleets import N2, N3, fleet, judged, not_passed
from tests.support.scenarios import blamed, each, resumed


def test_gpu_counts_and_versions():
    machines = fleet(5)
    nodes = machines.nodes()
    nodes[1] = nodes[1].model_copy(update={"gpus": 1, "devices": nodes[1].devices[:1]})
    nodes[2] = nodes[2].model_copy(update={"versions": {"torch": "2.11.0"}})
    view = judged(machines, nodes=nodes)
    assert not_passed(view) == {N2: "inconclusive"}
    assert view.nodes[N3].warnings[0].message == "torch is 2.11.0, where 4 of 5 nodes have 2.13.0"
    assert not_passed(View(machines.run(machines.plan([job()], gpus_per_node=2), nodes=nodes))) == {N2: "fail"}
    assert len(View(machines.run(machines.plan([job()], gpu="b200"))).named("fail")) == 5


def with_node(changes, size=4, older=0, **cluster):
    """The verdicts on a fleet whose first node differs."""
    machines = fleet(size, older=older)
    first, *others = machines.nodes()
    plan = machines.plan([job(accept={"min": 1})], **cluster)
    return blamed(machines.run(plan, nodes=[first.model_copy(update=changes(first)), *others]))


def test_gpus_without_a_rank_and_a_gpu_that_would_not_open_are_warnings():
    assert with_node(lambda node: {"devices": node.devices[:1]}) == {1: "warning gpu_count"}
    assert with_node(lambda node: {"warnings": ["finds no GPU"]}) == {1: "warning setup"}


def test_another_model_fails_and_an_unknown_name_is_only_in_doubt():
    def unknown(node):
        return {"devices": [one.model_copy(update={"name": "H100?", "model": None}) for one in node.devices]}

    assert with_node(unknown, older=1, gpu="H100-SXM") == {1: "inconclusive gpu_model", 4: "fail gpu_model"}


def test_firmware_is_compared_within_a_gpu_model_and_software_across_the_fleet():
    machines = fleet(5, older=2)
    for component, expected in (("GPU firmware", {}), ("torch", each((4, 5), "warning version"))):
        nodes = [node.model_copy(update={"versions": {component: node.devices[0].name}}) for node in machines.nodes()]
        assert blamed(machines.run([job()], nodes=nodes)) == expected


def test_two_nodes_that_are_both_lost_fail():
    machines = fleet(2)
    machines.broken = each(machines.names, "lost")
    assert blamed(machines.run([job()])) == each(2, "fail lost")


def test_versions_that_the_cluster_file_states_are_enforced():
    def has(**versions):
        return lambda node: {"versions": node.versions | versions}

    assert with_node(has(driver="570.1"), versions={"Driver": "580.65"}) == {1: "fail version"}
    assert with_node(has(torch="2.13.0+cu128"), versions={"torch": "2.13.0"}) == {}
    assert with_node(has(BIOS="1.2"), versions={"bios": "1.2"}) == each((2, 3, 4), "inconclusive version")
    machines = fleet(3)
    view = View(machines.run(machines.plan([job()], versions={"driver": "580.6"})))
    assert (view.named("fail"), view.to_drain) == (machines.names, [])


def test_a_version_that_changed_before_a_resume_fails():
    machines = fleet(3)
    evidence = machines.run(machines.plan([job()], versions={"driver": "580.65"}))
    first, *others = machines.nodes()
    changed = first.model_copy(update={"versions": first.versions | {"driver": "535.1"}})
    assert blamed(resumed(evidence, machines, [changed, *others])) == {1: "fail version"}
