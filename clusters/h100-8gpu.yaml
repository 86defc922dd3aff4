# An example: 128 nodes of eight H100 SXM, in four racks. Every key is optional.
name: hall-a
nodes: gpu[001-128]
device: cuda
gpu: h100-sxm
gpus_per_node: 8
nvlinks_per_gpu: 18
infiniband: {active_ports: 8, rate_gbps: 400}
network_gbps: 3200  # One node's compute ports together.
# versions: {driver: "580.65.06"}
require_health: [nvml]  # In full.
# waive: [kernel_log]  # Where Ray may not read /dev/kmsg.
env: {NCCL_IB_HCA: mlx5}
racks:
  a1: gpu[001-032]
  a2: gpu[033-064]
  a3: gpu[065-096]
  a4: gpu[097-128]
