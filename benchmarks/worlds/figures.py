"""What healthy hardware reaches, in TFLOP/s and GB/s. It is kept apart from the catalogue, which it is there to test.

Sources: stas00/ml-engineering, huggingface/gpu-fryer and mag-/gpu_benchmark (matmul), NVIDIA/DCGM's diag-skus (memory),
Azure/AI-benchmarking-guide (host copies, NVLink), xxrjun/nccl-tests-cluster and oracle-quickstart/oci-hpc-oke (NICs),
NVIDIA/cluster-readiness-engine and NVIDIA's DRA driver guide (GB200), ricardojacomini/b300-benchmarks (B300), and
ROCm/system-acceptance-docs and ROCm/ROCmValidationSuite (AMD), and zzc0721/torch-performance-test-data,
chsasank/device-benchmarks and SpareCores/sc-inspector-data (small cards). Where none gives a model's figure, it has
its nearest relative's.
"""

from typing import NamedTuple

from benchmarks.simulator import A100, H100

GB200, L40S = "NVIDIA GB200", "NVIDIA L40S"


class Figures(NamedTuple):
    peak_bf16: float
    bf16: float
    fp8: float | None
    memory: float
    pcie: float
    nvlink_all_reduce: float
    nvlink_other: float
    nic: float
    """One NIC's share of an all-reduce across nodes."""
    port_gbps: float
    to_host: float | None = None
    """Where that direction is the slower."""
    nvlink_pair: float | None = None
    """Where a pair has only some of the links."""


_HDR, _NDR = (190 / 8, 200), (364 / 8, 400)
# No source gives a collective of eight GPUs without NVLink. These are a pessimist's guess, for each PCIe generation.
_OVER_GEN3, _OVER_GEN4, _OVER_GEN5 = (3, 2), (6, 4), (12, 8)
_EDR = 95 / 8, 100
SMALL_CARDS = {
    "Tesla T4": Figures(65, 25, None, 234, 12.3, *_OVER_GEN3, *_EDR),
    "NVIDIA L4": Figures(121, 54.9, 97, 231, 24.1, *_OVER_GEN4, *_EDR),
    "NVIDIA A10": Figures(125, 56, None, 469, 24.1, *_OVER_GEN4, *_EDR),
    "NVIDIA GeForce RTX 4090": Figures(165.2, 160, 280, 912, 24.1, *_OVER_GEN4, *_EDR),
    "NVIDIA GeForce RTX 5090": Figures(209.5, 222, 390, 1480, 51, *_OVER_GEN5, *_EDR),
}
"""Those with under 40 GB, which only `quick` is for."""
_PRO_6000 = "NVIDIA RTX PRO 6000 Blackwell {} Edition"
FIGURES = SMALL_CARDS | {
    "NVIDIA A100-SXM4-40GB": Figures(312, 270, None, 1158, 26.3, 235, 223, *_HDR),
    "NVIDIA A100-PCIE-40GB": Figures(312, 253, None, 1190, 26, *_OVER_GEN4, *_HDR),
    A100: Figures(312, 270, None, 1564, 26.3, 232, 232, *_HDR),
    "NVIDIA A100 80GB PCIe": Figures(312, 253, None, 1495, 26, *_OVER_GEN4, *_HDR),
    H100: Figures(989, 730, 1290, 2540, 51, 479, 366, *_NDR),
    "NVIDIA H100 PCIe": Figures(756, 499, 880, 1639, 51, *_OVER_GEN5, *_NDR),
    "NVIDIA H100 NVL": Figures(835, 488, 860, 2725, 51, *_OVER_GEN5, *_NDR),
    "NVIDIA H200": Figures(989, 755, 1301, 3110, 55.1, 482, 368, *_NDR),
    "NVIDIA H200 NVL": Figures(835, 488, 860, 2950, 51, *_OVER_GEN5, *_NDR),
    "NVIDIA GH200 480GB": Figures(989, 705, 1660, 2840, 296, 368, 357, *_HDR, to_host=170),
    "NVIDIA GH200 144G HBM3e": Figures(989, 705, 1535, 3120, 296, 368, 357, *_NDR, to_host=170),
    "NVIDIA B200": Figures(2250, 1439, 2788, 5430, 55.1, 838, 682, 382 / 8, 400),
    "NVIDIA B300 SXM6 AC": Figures(2250, 1381, 2969, 6020, 25.2, 835, 678, 382 / 8, 400),
    # GB200's 191 GB/s took four NICs.
    GB200: Figures(2500, 1438, 2877, 5430, 193, 883, 798, 191 / 4, 400),
    "NVIDIA GB300": Figures(2500, 1438, 2877, 6030, 193, 681, 681, 191 / 4, 400),
    L40S: Figures(362, 252, 440, 657, 26, *_OVER_GEN4, *_HDR),
    "AMD Instinct MI300X": Figures(1300, 659, 1187, 4177, 56, 313, 304, *_NDR),
    "AMD Instinct MI325X": Figures(1300, 669, 1438, 4177, 56, 304, 304, *_NDR),
    "AMD Instinct MI355X": Figures(2500, 1565, 2061, 5430, 56, 304, 304, *_NDR),
    _PRO_6000.format("Workstation"): Figures(503.8, 334, 590, 1480, 55.5, 22.2, 15, *_NDR),
    _PRO_6000.format("Max-Q Workstation"): Figures(438.9, 260, 460, 1530, 55.5, 22.2, 15, *_NDR),
    _PRO_6000.format("Server"): Figures(503.8, 387, 680, 1457, 55.5, 22.2, 15, *_NDR),
}
SEND_RECV = 0.8 / 0.91
"""One rail's send_recv reaches 80% of the NIC's rate, where all-reduce reaches 91%."""
