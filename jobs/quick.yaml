# Before a training job: is any GPU slow or wrong, or any node's network?
# The floors are those of `acceptance`, whose comments give the reasons.
name: quick
device: cuda
x-unconfirmed: &unconfirmed "no real run has confirmed this floor"
x-link: &link {of_peak: 65%, or_of_healthy: 85%, peers: 10%, source: *unconfirmed}
x-nics: &nics
  NCCL_MNNVL_ENABLE: 0  # Inside an NVLink domain, NCCL would otherwise leave the NICs idle.
  NCCL_ALGO: Ring  # Other algorithms can report more than the NICs carry (nccl-tests issue 196).
jobs:
  - {name: health, workload: health}
  - name: gemm
    workload: matmul
    timeout: 2m
    params: {size: 8192, dtype: half, duration: 10s}
    accept:
      # Healthy GPUs of one node differ by 5% or more, so `peers` allows 10%.
      tflops: {of_peak: 60%, or_of_healthy: 70%, peers: 10%, source: *unconfirmed}
  - name: memory
    workload: memory
    timeout: 2m
    params: {size: 1GiB, share: 20%, duration: 15s, take_turns: true}
    accept:
      copy_gb_per_sec: {of_peak: 60%, or_of_healthy: 80%, peers: 10%, source: *unconfirmed}
      host_to_device_gb_per_sec: *link
      device_to_host_gb_per_sec: *link
  - name: all-reduce
    workload: collective
    timeout: 2m
    params: {op: all_reduce, sizes: [1KiB, 1GiB]}
    accept: {busbw_gb_per_sec: *link}
  # By all-reduce, since NCCL gives send_recv too few channels to fill a NIC (its src/graph/paths.cc).
  - name: rails
    workload: collective
    scope: rail
    timeout: 3m
    env: *nics
    params: {op: all_reduce, sizes: [1GiB], duration: 3s}
    accept: {busbw_gb_per_sec: *link}
  - name: fabric
    workload: collective
    scope: pair
    timeout: 3m
    env: *nics
    params: {op: all_reduce, sizes: [1KiB, 4GiB], duration: 10s}
    accept:
      busbw_gb_per_sec: {of_peak: 70%, or_of_healthy: 80%, peers: 10%, source: *unconfirmed}
