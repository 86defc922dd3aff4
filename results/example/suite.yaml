name: example
jobs:
  - name: gemm
    workload: matmul
    params: {size: 512, duration: 1s}
    accept:
      tflops: {peers: 20%}
  - name: fabric
    workload: collective
    scope: pair
    params: {sizes: [64KiB, 512KiB, 4MiB], warmup_steps: 1, steps: 3}
    accept:
      busbw_gb_per_sec: {peers: 20%}
  - name: ddp
    workload: train
    scope: cluster
    params: {model: gpt-tiny, seq_len: 64, steps: 12}
