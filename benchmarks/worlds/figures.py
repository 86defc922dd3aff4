"""What healthy hardware reaches, in TFLOP/s and GB/s.

Sources: stas00/ml-engineering and huggingface/gpu-fryer (matmul), NVIDIA/DCGM's diag-skus (memory),
Azure/AI-benchmarking-guide (PCIe, NVLink), xxrjun/nccl-tests-cluster and oracle-quickstart/oci-hpc-oke (NICs), and
NVIDIA/cluster-readiness-engine and NVIDIA's DRA driver guide (GB200).
"""

from typing import NamedTuple

from benchmarks.simulator import A100, H100

GB200 = "NVIDIA GB200"


class Figures(NamedTuple):
    peak_bf16: float
    bf16: float
    memory: float
    pcie: float
    nvlink_all_reduce: float
    nvlink_other: float
    nic: float
    """One NIC's share of an all-reduce across nodes."""


FIGURES = {
    A100: Figures(312, 270, 1564, 26.3, 232, 232, 190 / 8),
    H100: Figures(989, 730, 2540, 51, 479, 366, 364 / 8),
    # No source gives GB200's memory or host copies, so they are B200's and H100's. Its 191 GB/s took four NICs.
    GB200: Figures(2500, 1822, 5430, 51, 883, 798, 191 / 4),
}
SEND_RECV = 0.8 / 0.91
"""One rail's send_recv reaches 80% of the NIC's rate, where all-reduce reaches 91%."""
