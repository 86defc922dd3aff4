# `scaling` with a tiny model on CPUs, to see what a study prints. Its figures say nothing of GPUs.
name: scaling-cpu
device: cpu
jobs:
  - name: scaling
    workload: train
    scope: group
    repeats: 2
    params: {model: gpt-tiny, batch_size: 4, seq_len: 64, warmup_steps: 2, steps: 5}
    matrix:
      params.strategy: [ddp, fsdp, hsdp]
      group: [1, 2, 4, 8, 16, all]
