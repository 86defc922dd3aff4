# For new or repaired nodes with GPUs of 40 GB or more.
# Its hour is shared out by where new nodes fail. SuperBench (arXiv 2402.06194) found most defects in NICs, then in
# PCIe copies, training and hosts, and few in matmul.
# No one share of the peak suits all hardware: in matmul a healthy MI300X reaches half of it, and an A100 87%. So
# `or_of_healthy` lowers a floor to a share of what the model is published to reach, where that is less.
# Larger groups have lower floors, since latency takes a growing part of each call.
name: acceptance
device: cuda
x-unconfirmed: &unconfirmed "no real run has confirmed this floor"
# Healthy GPUs of one node differ by 5% or more, so `peers` allows 10%.
x-flops: &flops {of_peak: 60%, or_of_healthy: 70%, peers: 10%, source: *unconfirmed}
x-link: &link {of_peak: 65%, or_of_healthy: 85%, peers: 10%, source: *unconfirmed}
x-pair: &pair {of_peak: 50%, or_of_healthy: 65%, peers: 10%, source: *unconfirmed}
x-working: &working "any working host meets this, so that one without peers gets a verdict; unconfirmed"
x-switched: &switched {of_peak: 60%, or_of_healthy: 70%, peers: 10%, source: *unconfirmed}
# With `min: 0`, a cluster too small to have peers still gets a verdict, on the job's results alone, and a warning.
x-by-peers: &by-peers {min: 0, peers: 10%, source: "no source gives a floor, and no real run has confirmed one"}
x-bandwidth: &bandwidth {busbw_gb_per_sec: *link}
# A floor holds for the largest message: a healthy H100 looks slow at 256 MB (nccl-tests issue 212).
x-sweep: &sweep {sizes: [1KiB, 1MiB, 32MiB, 256MiB, 4GiB]}
# The jobs that measure NICs share this, since each change of env restarts the ranks.
x-nics: &nics
  NCCL_MNNVL_ENABLE: 0  # Inside an NVLink domain, NCCL would otherwise leave the NICs idle.
  NCCL_ALGO: Ring  # Other algorithms can report more than the NICs carry (nccl-tests issue 196).
x-encoder: &encoder
  model: encoder-1.5b
  dtype: bf16
  cast_weights: true
  batch_size: 2
  seq_len: 2048
  warmup_steps: 5
  learning_rate: 1.0e-5  # A loss that diverged by itself would read as corruption.
jobs:
  - {name: health, workload: health}
  # A fault that shows in one trial of four takes about twenty trials to be seen twice, here and in `rails`.
  - name: gemm-bf16
    workload: matmul
    repeats: 16
    params: {size: 8192, dtype: bf16, duration: 10s}
    accept: {tflops: *flops}
  - {name: gemm-fp8, workload: matmul, params: {size: 8192, dtype: fp8, duration: 15s}, accept: {tflops: *flops}}
  - name: memory
    workload: memory
    # The GPUs take turns, since on some healthy boards two of them share one link to the CPU.
    params: {size: 2GiB, share: 90%, duration: 90s, take_turns: true}
    accept:
      copy_gb_per_sec: {of_peak: 60%, or_of_healthy: 80%, peers: 10%, source: *unconfirmed}
      host_to_device_gb_per_sec: *link
      device_to_host_gb_per_sec: *link
  - name: host
    workload: host
    params: {duration: 20s}
    accept:
      memory_gb_per_sec: {min: 5, peers: 10%, source: *working}  # One memory channel of eight is 12%.
      memory_latency_ns: {max: 1000, peers: 25%, source: *working}
      core_hash_gb_per_sec: {min: 0.1, peers: 25%, source: *working}
      launch_latency_us: {max: 100, peers: 50%, source: *working}
      cores: {min: 1, peers: 10%, source: *working}  # A socket that is dead, or has no memory, is not measured.
  # This tests the disk of the temporary folder. Set `folder` for another, and `scope: cluster` if nodes share it.
  # A temporary folder in memory leaves the job open. On nodes without a disk, waive it in the cluster file.
  - name: storage
    workload: storage
    params: {size: 256MiB, duration: 15s}
    accept:
      write_gb_per_sec: &disk {min: 0.02, peers: 50%, source: *working}
      read_gb_per_sec: *disk
  - name: gpu-pairs
    workload: gpu_pairs
    params: {size: 1GiB, duration: 20s}
    accept: {one_way_gb_per_sec: *pair, both_ways_gb_per_sec: *pair}
  - {name: all-reduce, workload: collective, params: {<<: *sweep, op: all_reduce}, accept: *bandwidth}
  - {name: all-gather, workload: collective, params: {<<: *sweep, op: all_gather}, accept: *bandwidth}
  - {name: all-to-all, workload: collective, params: {<<: *sweep, op: all_to_all}, accept: *bandwidth}
  - {name: parity-ddp, workload: parity, params: {route: ddp, model: gpt-135m, batch_size: 1, seq_len: 256}}
  - {name: parity-fsdp, workload: parity, params: {route: fsdp, model: gpt-135m, batch_size: 1, seq_len: 256}}
  - {name: fingerprint, workload: fingerprint, params: {width: 4096, batch_size: 16, seq_len: 2048, duration: 3m}}
  - name: burn
    workload: burn
    params: {size: 8192, dtype: bf16, duration: 20m}  # Heat takes this long to show.
    retest_duration: 5m
    accept:
      tflops: *flops
      final_tflops: *flops
      droop_pct: {max: 10, source: *unconfirmed}
  - name: ddp
    workload: train
    params: {<<: *encoder, strategy: ddp, duration: 1m}
    accept: &training
      mfu_pct: {of_peak: 25%, or_of_healthy: 75%, peers: 10%, source: *unconfirmed}
  - {name: fsdp, workload: train, params: {<<: *encoder, strategy: fsdp, duration: 1m}, accept: *training}
  # As near to torchtitan's published run as GPUs of 80 GB allow, and not compiled, since a node may have no compiler.
  # That run gives 5,762 tokens/s a GPU on eight H100s of 96 GB, and 6,667 compiled (its docs/performance.md).
  - name: llama
    workload: train
    params:
      model: llama-8b
      only_if_it_fits: true
      strategy: fsdp
      dtype: bf16
      cast_weights: true
      batch_size: 1
      seq_len: 8192
      activation_checkpointing: true
      recompute_every: 2
      grad_clip: 1
      learning_rate: 1.0e-5
      duration: 90s
    accept:
      # Recomputing counts for no FLOPs, and without a compiler much of a step waits for memory.
      mfu_pct: {of_peak: 15%, or_of_healthy: 45%, peers: 10%, source: *unconfirmed}
  # By all-reduce, since NCCL gives send_recv too few channels to fill a NIC (its src/graph/paths.cc).
  - name: rails
    workload: collective
    scope: rail
    rounds: 16
    env: *nics
    params: {op: all_reduce, sizes: [1KiB, 1GiB], duration: 6s}
    accept: *bandwidth
  - name: fabric
    workload: collective
    scope: pair
    rounds: 4
    env: *nics
    params: {<<: *sweep, op: all_reduce, duration: 30s}
    accept:
      busbw_gb_per_sec: {of_peak: 70%, or_of_healthy: 80%, peers: 10%, source: *unconfirmed}
  # It needs no second node. It follows the pairs, which say whether the switches on its way are at fault.
  # For comparison, Azure's health checks ask 72% of a NIC's rate of a loopback.
  - name: nic-loopback
    workload: collective
    repeats: 4
    env: {<<: *nics, NCCL_P2P_DISABLE: 1, NCCL_SHM_DISABLE: 1, NCCL_NVLS_ENABLE: 0}
    params: {op: all_reduce, sizes: [1GiB], duration: 30s}
    accept: {busbw_gb_per_sec: *switched}
  - name: rack-all-reduce
    workload: collective
    scope: group
    env: *nics
    params: &all-reduce {<<: *sweep, op: all_reduce, duration: 15s}
    accept: {busbw_gb_per_sec: *switched}
  - name: rack-all-to-all
    workload: collective
    scope: group
    env: *nics
    params: {<<: *all-reduce, op: all_to_all}
    accept: {busbw_gb_per_sec: *switched}
  # What a rank of Qwen3-30B-A3B sends to its experts in one block: for 128 tokens in decoding, and 4,096 in training.
  - name: rack-dispatch
    workload: collective
    scope: group
    env: *nics
    params: {op: dispatch, sizes: [4MiB, 128MiB], duration: 10s}
    accept: {busbw_gb_per_sec: *by-peers}
  - name: nvlink-domain
    workload: collective
    scope: group
    group: nvlink-domain
    params: *all-reduce
    accept: *bandwidth
  # Four of the model's 48 blocks, with its experts spread over two nodes as in NVIDIA's recipe for H100s.
  - name: experts
    workload: train
    scope: group
    group: 2
    params:
      model: qwen3-30b-a3b
      layers: 4
      expert_parallel: 16
      fit_to_group: true
      dtype: bf16
      cast_weights: true
      batch_size: 1
      seq_len: 4096
      learning_rate: 1.0e-5
      duration: 20s
    accept: {mfu_pct: *by-peers}
  # These two have no peers, and their floors leave room for thousands of ranks.
  - name: cluster-all-reduce
    workload: collective
    scope: cluster
    params: *all-reduce
    accept:
      busbw_gb_per_sec: {of_peak: 40%, or_of_healthy: 50%, source: *unconfirmed}
  - name: cluster-hsdp
    workload: train
    scope: cluster
    params: {<<: *encoder, strategy: hsdp, duration: 1m}
    accept:
      mfu_pct: {of_peak: 20%, or_of_healthy: 60%, source: *unconfirmed}
