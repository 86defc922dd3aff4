"""What the wording of all findings shares."""

from typing import NamedTuple

from orchestrator.evidence.reasons import Detail, MetricsNotPrinted, RdmaUnused, Reason, TooFewNodes, TransportChanged


class Words(NamedTuple):
    """What a report says of a finding, and what the reader should do about it."""

    message: str
    remedy: str | None = None


def of_detail(detail: Detail) -> str:
    match detail:
        case str():
            return detail
        case Reason.NEEDS_TWO_NODES:
            return "it needs two nodes"
        case Reason.NO_NVLINK_DOMAIN:
            return "no NVLink domain joins it to another node"
        case Reason.DEVICES_CHANGED:
            return "its devices have changed since the run began. Test it in a new run."
        case Reason.NEVER_READ:
            return "the node's health was never read"
        case Reason.NO_CLOSING_SNAPSHOT:
            return "it was not read both before and after the jobs"
        case Reason.NO_NICS_TO_LOOP_THROUGH:
            return "it uses no RDMA, and a node's sockets to itself never reach a NIC"
        case Reason.LOOPBACK_OVER_SOCKETS:
            return (
                "NCCL used sockets, which never reach the node's RDMA adapters. Check that their ports are up, and "
                "NCCL_IB_HCA, the verbs libraries and /dev/infiniband. If the cluster uses no RDMA, set "
                "NCCL_NET: Socket in the cluster file's `env`."
            )
        case Reason.LOOPBACK_NAMED_NO_NIC:
            return (
                "NCCL's log names no NIC, so nothing shows that one was used. In the job's `env`, set "
                "NCCL_DEBUG: INFO, NCCL_DEBUG_SUBSYS: INIT,NET and an empty NCCL_DEBUG_FILE."
            )
        case Reason.NOTHING_TO_JUDGE:
            return "it ran, but none of its metrics can be judged"
        case Reason.MEASURED_NOWHERE:
            return "no file has a measurement of it"
        case Reason.OUT_OF_MEMORY_EVERYWHERE:
            return "out of memory wherever it ran"
        case Reason.SAME_AS_ANOTHER_POINT:
            return "the same nodes as another point"
        case Reason.TOO_FEW_ALIKE:
            return "more nodes than there are of one kind"
        case TooFewNodes(would_be_enough=True):
            return "too few nodes are left, without those that failed or are missing"
        case TooFewNodes():
            return f"more nodes than the {detail.in_the_run:,} that the run has"
        case MetricsNotPrinted():
            return f"no rank printed {', '.join(detail.metrics)}"
        case TransportChanged():
            return (
                f"NCCL used {' and '.join(detail.now)}, where the node had used {' and '.join(detail.earlier)} under "
                "the same `env`. Check in its ranks' log that NCCL's network plugin loads each time."
            )
        case RdmaUnused():
            return (
                f"NCCL used {detail.network} although RDMA ports are active. Check NCCL_IB_DISABLE, NCCL_IB_HCA, "
                "the verbs libraries and /dev/infiniband; to test sockets, set NCCL_NET: Socket in `env`."
            )
