# A few minutes, before a training job: is any GPU slow or wrong, or any node's network?
# A metric whose only rule is `peers` needs three like nodes, or --baseline.
name: quick
device: cuda
jobs:
  - {name: health, workload: health}
  - name: gemm
    workload: matmul
    timeout: 2m
    params: {size: 8192, dtype: bf16, duration: 10s}
    accept:
      # Healthy GPUs of one node differ by 5% or more, so `peers` allows 10%.
      tflops: {of_peak: 50%, peers: 10%, source: "stas00/ml-engineering: GPUs reach 51 to 87% of their peak"}
  - name: memory
    workload: memory
    timeout: 2m
    params: {size: 1GiB, share: 20%, duration: 15s}  # Long enough that GPUs on one PCIe switch all overlap.
    accept:
      copy_gb_per_sec: {of_peak: 60%, peers: 10%, source: "NVIDIA DCGM's diag-skus: GPUs reach 65 to 82%"}
      host_to_device_gb_per_sec: {peers: 25%, source: "a PCIe link at half width loses 50%"}
  - name: all-reduce
    workload: collective
    timeout: 2m
    params: {op: all_reduce, sizes: [1KiB, 1GiB]}
    accept: &like-the-others
      busbw_gb_per_sec: {peers: 15%, source: "xxrjun/nccl-tests-cluster: a healthy fleet's slowest are within 3%"}
  - name: fabric
    workload: collective
    scope: pair
    timeout: 3m
    env:
      NCCL_MNNVL_ENABLE: 0  # Inside an NVLink domain, NCCL would otherwise leave the NICs idle.
      NCCL_ALGO: Ring  # Other algorithms can report more than the NICs carry (nccl-tests issue 196).
    params: {op: all_reduce, sizes: [1KiB, 1GiB]}
    accept: *like-the-others
