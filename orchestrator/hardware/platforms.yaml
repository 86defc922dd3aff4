# What a machine cannot tell of itself. All else is read from it.
# `vendor` and `products` are the names in its DMI data. Where those are not enough, `gpus` has its GPUs' PCI ids.
# `gpu_pcie_width` is the lanes that a GPU has by design, where a hypervisor hides its slot.
# `host_pcie` is the generation and width of the narrowest link to the CPU.
# `gbps_per_gpu` is the compute network's rate.
machines:
  # Their GPUs say that they could use 16 lanes, and the slots are hidden.
  - {vendor: Amazon EC2, products: [g4dn.*, g5.*, g5g.*, g6.*, gr6.*, g6e.*], gpu_pcie_width: 8,
     source: SpareCores/sc-inspector-data}
  # Only the EFAs that were asked for are attached, so an instance with too few looks whole.
  - {vendor: Amazon EC2, products: [p4d.24xlarge, p4de.24xlarge], host_pcie: [3, 16], gbps_per_gpu: 50,
     source: aws/aws-ofi-nccl and stas00/ml-engineering}
  - {vendor: Amazon EC2, products: [p5.48xlarge, p5e.48xlarge], host_pcie: [4, 8], gbps_per_gpu: 400,
     source: Hugging Face's Smol Training Playbook and stas00/ml-engineering}
  - {vendor: Amazon EC2, products: [p5en.48xlarge, p6-b200.48xlarge], gbps_per_gpu: 400, source: stas00/ml-engineering}
  # Two EFAs of 400 Gb/s share what one could carry.
  - {vendor: Amazon EC2, products: [p6e-gb200.*], gbps_per_gpu: 400, source: AWS's guide to EFA}
  # A2: its A100s report generation 4, and copy at the rate of generation 3.
  - {vendor: Google, products: [Google Compute Engine], gpus: ["10de:20b0", "10de:20b2"], host_pcie: [3, 16],
     source: SpareCores/sc-inspector-data}

# By board_id, the ConnectX-7s that only manage the NVSwitches of an HGX B200 and an HGX B300 (scitix/sichek).
# Their VPD says so too, but only to root.
management_adapters: [MT_0000001121, NVD0000000079]

# By board_id, the ports that are planes. The others are always down, and look just like a plane that has failed.
planes:
  NVD0000000072: [3, 6, 9, 12]  # HGX B300's ConnectX-8 (scitix/sichek).
