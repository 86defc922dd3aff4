# Two CPU ranks on every node found, even where there are GPUs.
name: local
device: cpu
ranks_per_node: 2
