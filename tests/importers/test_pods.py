"""Logs whose ranks carry a pod's name."""

import pytest

from orchestrator.util.errors import InputError
from tests.support.imports import imported, saved, standing
from tests.support.nccl_logs import as_json, log

NODES = ["gpu1", "gpu2", "gpu3", "gpu4"]


def logs(folder, pod="job-worker-0", file="{}.log", write=log):
    texts = {node: write([pod.format(node[-1])], 200 if node == "gpu3" else 400, each=2) for node in NODES}
    return [saved(folder, text, file.format(node)) for node, text in texts.items()]


@pytest.mark.parametrize("write", [log, as_json])
@pytest.mark.parametrize("pod", ["job-worker-0", "job{}-x7k2p", "ubuntu"])
def test_a_log_is_for_the_node_of_hosts_that_it_is_named_after(tmp_path, pod, write):
    view = imported(*logs(tmp_path, pod, "nccl-{}.log", write), hosts=NODES)
    assert (list(view.nodes), standing(view)) == (NODES, {"gpu3": "fail limit"})


def test_a_log_that_is_named_after_its_own_host_is_taken_at_its_word(tmp_path):
    own = saved(tmp_path, log(["old7"], 400, each=2), "old7.log")
    assert list(imported(own, *logs(tmp_path), hosts=NODES).nodes) == [*NODES, "old7"]


def test_one_log_is_for_all_of_hosts(tmp_path):
    pair = saved(tmp_path, log(["job-worker-0", "job-worker-1"], 400))
    assert list(imported(pair, hosts=NODES[:2]).nodes) == NODES[:2]
    with pytest.raises(InputError, match=r"file:1: its ranks ran on 'job-worker-\[0-1\]', and it is unclear which"):
        imported(pair, hosts=NODES)


def test_pods_are_not_matched_to_nodes_by_their_order(tmp_path):
    apart = log(["job-worker-0"], 400, each=2) + log(["job-worker-1"], 200, each=2)
    with pytest.raises(InputError, match="unclear which of --hosts"):
        imported(saved(tmp_path, apart), hosts=NODES[:2])
    with pytest.raises(InputError, match="unclear which of --hosts"):
        imported(*logs(tmp_path, file="run{}.log"), hosts=NODES)


def test_a_log_that_names_a_node_like_those_of_hosts_is_believed(tmp_path):
    assert list(imported(*logs(tmp_path, "gpu1{}"), hosts=NODES).nodes) == ["gpu11", "gpu12", "gpu13", "gpu14"]


@pytest.mark.parametrize(("pod", "file"), [("job-worker-0", "run{}.log"), ("0123456789ab", "x{}"), ("box", "{}.log")])
def test_without_hosts_logs_that_share_a_pods_name_are_refused(tmp_path, pod, file):
    files = logs(tmp_path, pod, file)
    with pytest.raises(InputError, match=f"ran on '{pod}', as did those of .* may be a pod's name.*--hosts"):
        imported(*files)
    assert list(imported(*files, hosts=[pod]).nodes) == [pod]


@pytest.mark.parametrize(("host", "file"), [("gpu7", "run{}.log"), ("a-worker-1", "a-worker-1.{}.log")])
def test_repeats_on_a_node_need_no_hosts(tmp_path, host, file):
    assert list(imported(*logs(tmp_path, host, file)).nodes) == [host]
