# Does the tool work here? Tiny jobs whose own checks must hold; no speed is asked for, so a busy machine passes.
name: smoke
jobs:
  - name: matmul
    workload: matmul
    scope: device
    params: {size: 512, dtype: fp32, steps: 10}
  - name: all-reduce
    workload: collective
    scope: node
    params: {op: all_reduce, sizes: [1KiB, 64KiB, 4MiB], steps: 10}
  - name: ddp
    workload: train
    scope: node
    params: &tiny {strategy: ddp, model: gpt-tiny, batch_size: 4, seq_len: 64, warmup_steps: 2, steps: 10}
    accept: &sane
      final_loss: {max: 7, source: "guessing among 512 tokens gives ln 512 = 6.24"}
  - name: fsdp
    workload: train
    scope: node
    params: {<<: *tiny, strategy: fsdp}
    accept: *sane
