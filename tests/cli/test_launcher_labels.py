"""How --slurm and the KubeRay manifest turn a site's topology into Ray labels."""

import http.server
import json
import shutil
import ssl
import subprocess
import threading

import pytest
from ray._private.label_utils import parse_node_labels_from_yaml_file, validate_node_label_syntax

from orchestrator.cli import kubernetes_labels
from orchestrator.launch.hosts import slurm
from tests.config.test_slurm_topology import SHOWN_TREE

NODE_LABELS = {"fabric.topograph.run/tier-0": "leaf-1", "fabric.topograph.run/tier-1": "007", "example.com/row": "b"}


def from_slurm(shown):
    said = []
    labels = slurm.labels_in(shown, ["n01", "n03", *(f"n{number}" for number in range(6))], said.append)
    for own in labels.values():
        validate_node_label_syntax(own)
    return labels, "".join(said)


def test_each_node_gets_its_switches_from_slurm():
    labels, err = from_slurm(SHOWN_TREE)
    assert (len(labels), labels["n03"], err) == (4, {"topology-0": "leaf2", "topology-1": "top"}, "")


def test_names_that_ray_would_refuse_stay_different():
    names = ["a_b", "a:b", "a/b", "_", "x" * 70 + "1", "x" * 70 + "2"]
    labels, _ = from_slurm("".join(f"SwitchName={name} Nodes=n{n}\n" for n, name in enumerate(names)))
    assert len({own["topology-0"] for own in labels.values()}) == len(names)


@pytest.mark.parametrize(
    ("shown", "words"),
    [("", "Slurm gives no topology"), (SHOWN_TREE + "SwitchName=rail2 Nodes=n01", "n01 is under both leaf1 and rail2")],
)
def test_a_slurm_without_a_usable_topology_gives_no_labels_and_says_so(shown, words):
    labels, err = from_slurm(shown)
    assert labels == {}
    assert words in err


class ApiServer(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        allowed = (self.path, self.headers["Authorization"]) == ("/api/v1/nodes/gpu1", "Bearer bound")
        self.send_response(200 if allowed else 403)
        self.end_headers()
        self.wfile.write(json.dumps({"metadata": {"labels": NODE_LABELS}} if allowed else {}).encode())


@pytest.fixture
def from_kubernetes(tmp_path, monkeypatch):
    if not shutil.which("openssl"):
        pytest.skip("the stand-in API server needs openssl for its certificate")
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=api -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*request.split(), "-keyout", "key", "-out", "ca.crt"], cwd=tmp_path, check=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "ca.crt", tmp_path / "key")

    def convert(token):
        (tmp_path / "token").write_text(token)
        kubernetes_labels.main("gpu1", tmp_path / "node.json", account=tmp_path)
        return parse_node_labels_from_yaml_file(tmp_path / "node.json")

    with http.server.HTTPServer(("127.0.0.1", 0), ApiServer) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
        monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(server.server_port))
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield convert
        server.shutdown()


def test_a_worker_gets_its_kubernetes_nodes_labels(from_kubernetes):
    assert from_kubernetes("bound") == NODE_LABELS | {"topology-0": "leaf-1", "topology-1": "007"}


def test_a_worker_without_permission_starts_without_labels_and_says_so(from_kubernetes, capsys):
    assert from_kubernetes("unbound") == {}
    assert "cannot read the labels of gpu1: 403 Forbidden. Check the manifest's" in capsys.readouterr().err


def test_topographs_older_labels_count_too_and_rays_own_are_left_to_it():
    labels = kubernetes_labels.ray_labels({"network.topology.nvidia.com/leaf": "a", "ray.io/node-group": "b"})
    assert labels == {"topology-0": "a", "network.topology.nvidia.com/leaf": "a"}
