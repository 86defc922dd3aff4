"""For clusters/kuberay-rayjob.yaml: writes a Kubernetes node's labels to a file for `ray start --labels-file`.

The downward API gives a pod its node's name, but not these labels, so they come from the API server.
"""

import contextlib
import http.client
import itertools
import json
import os
import ssl
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path

from orchestrator.model.topology import level_label

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_TIMEOUT_SECONDS = 30


def ray_labels(of_node: Mapping[str, str]) -> dict[str, str]:
    """The node's own labels, which `topology.labels` may name, plus Topograph's switches under our names."""
    labels = {key: value for key, value in of_node.items() if value and not key.startswith("ray.io/")}

    def switches(keys: Iterable[str]) -> list[str]:
        return [labels[key] for key in itertools.takewhile(labels.__contains__, keys)]

    tiers = switches(f"fabric.topograph.run/tier-{tier}" for tier in itertools.count())
    before_tiers = switches(f"network.topology.nvidia.com/{tier}" for tier in ("leaf", "spine", "core"))
    return {level_label(level): switch for level, switch in enumerate(tiers or before_tiers)} | labels


def _labels_of(node: str, account: Path) -> dict[str, str]:
    server = http.client.HTTPSConnection(
        os.environ["KUBERNETES_SERVICE_HOST"],
        int(os.environ["KUBERNETES_SERVICE_PORT"]),
        timeout=_TIMEOUT_SECONDS,
        context=ssl.create_default_context(cafile=account / "ca.crt"),
    )
    with contextlib.closing(server):
        token = (account / "token").read_text().strip()
        server.request("GET", f"/api/v1/nodes/{node}", headers={"Authorization": f"Bearer {token}"})
        answer = server.getresponse()
        if answer.status != http.client.OK:
            raise http.client.HTTPException(f"{answer.status} {answer.reason}")
        return dict(json.load(answer)["metadata"].get("labels", {}))


def main(node: str, file: str, account: Path = SERVICE_ACCOUNT) -> None:
    """Writes the file, empty if the labels cannot be read: KubeRay would wait for ever for a failed worker."""
    try:
        labels = ray_labels(_labels_of(node, account))
    except (OSError, http.client.HTTPException) as error:
        remedy = "Check the manifest's ClusterRoleBinding and its namespace, or give the topology in the cluster file."
        print(f"warning: cannot read the labels of {node}: {error}. {remedy}", file=sys.stderr)
        labels = {}
    Path(file).write_text(json.dumps(labels))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2])
