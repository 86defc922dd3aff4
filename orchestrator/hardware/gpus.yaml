# What each GPU model is built for, and what healthy ones reach. docs/reference/files.md explains the keys.
# Rates are dense TFLOP/s, and GB/s one way. Names match exactly. A figure that is left out is unknown.
# `reached` has the lowest published figure of a healthy GPU, under sustained load where there is one.
# Its sources are on GitHub. Those of memory are NVIDIA/DCGM's nvvs/diag-skus.yaml.in, unless another is named.
# `pci_ids` are only for models whose name varies, since a slice or a virtual GPU has its parent's id.
source: stas00/ml-engineering
models:
  a100-40-sxm:
    names: [NVIDIA A100-SXM4-40GB, A100-SXM4-40GB]
    <<: &a100 {fp32: 19.5, tf32: 156, bf16: 312, fp16: 312, pcie_generation: 4, pcie_width: 16}
    memory_gb_per_sec: 1555
    nvlinks: 12
    nvlink_gb_per_sec: 300
    source: stas00/ml-engineering and glennklockwood.com
    reached: {nvlink_gb_per_sec: 223, source: microsoft/superbenchmark}
  a100-40-pcie:
    <<: *a100
    names: [NVIDIA A100-PCIE-40GB, A100-PCIE-40GB]
    memory_gb_per_sec: 1555
    source: stas00/ml-engineering and huataihuang/cloud-atlas
    reached: {memory_gb_per_sec: 1190, host_gb_per_sec: 26, source: jdh4/della-gpu-A100}
  a100-80-sxm:
    <<: *a100
    names: [NVIDIA A100-SXM4-80GB]
    memory_gb_per_sec: 2000
    nvlinks: 12
    nvlink_gb_per_sec: 300
    reached:
      {bf16: 270, memory_gb_per_sec: 1564, host_gb_per_sec: 26.3, nvlink_gb_per_sec: 232,
       source: "huggingface/gpu-fryer, NVIDIA/DCGM and Azure/AI-benchmarking-guide"}
  a100-80-pcie:
    <<: *a100
    names: [NVIDIA A100 80GB PCIe]
    memory_gb_per_sec: 1940
    reached: {bf16: 253, memory_gb_per_sec: 1495, source: stas00/ml-engineering and NVIDIA/DCGM}
  h100-sxm:
    names: [NVIDIA H100 80GB HBM3]
    <<: [&hopper {fp32: 67, tf32: 494.5, bf16: 989, fp16: 989, fp8: 1979}, &gen5 {pcie_generation: 5, pcie_width: 16}]
    memory_gb_per_sec: 3350
    nvlinks: 18
    nvlink_gb_per_sec: 450
    reached:
      {bf16: 730, fp8: 1290, memory_gb_per_sec: 2540, host_gb_per_sec: 51, nvlink_gb_per_sec: 362,
       source: "huggingface/gpu-fryer, NVIDIA/DCGM, Azure/AI-benchmarking-guide and xxrjun/nccl-tests-cluster"}
  # Bridges are optional on the PCIe and NVL cards, and join only some of a node's GPUs. So these are held to PCIe.
  h100-pcie:
    <<: [*gen5, {fp32: 51, tf32: 378, bf16: 756, fp16: 756, fp8: 1513}]
    names: [NVIDIA H100 PCIe]
    memory_gb_per_sec: 2000
    reached: {bf16: 499, memory_gb_per_sec: 1639, source: mag-/gpu_benchmark and NVIDIA/DCGM}
  h100-nvl:
    <<: [*gen5, &nvl {fp32: 60, tf32: 417.5, bf16: 835, fp16: 835, fp8: 1670}]
    names: [NVIDIA H100 NVL]
    memory_gb_per_sec: 3900
    source: NVIDIA's specifications without sparsity, pytorch/torchtitan and stas00/ml-engineering
    reached: {bf16: 488, memory_gb_per_sec: 2725, source: mag-/gpu_benchmark and NVIDIA/DCGM}
  h200-sxm:
    <<: [*hopper, *gen5]
    names: [NVIDIA H200]
    memory_gb_per_sec: 4800
    nvlinks: 18
    nvlink_gb_per_sec: 450
    reached:
      {bf16: 755, fp8: 1301, memory_gb_per_sec: 3110, host_gb_per_sec: 55.1, nvlink_gb_per_sec: 368,
       source: "stas00/ml-engineering, NVIDIA/DCGM and Azure/AI-benchmarking-guide"}
  h200-nvl:
    <<: [*nvl, *gen5]
    names: [NVIDIA H200 NVL]
    memory_gb_per_sec: 4800
    reached: {memory_gb_per_sec: 2950, source: NVIDIA/DCGM}
  # Grace reaches its GPU through NVLink-C2C. Only some GH200 boards join their GPUs by NVLink.
  gh200-96:
    <<: [*hopper, &grace {c2c: true, host_gb_per_sec: 450, nvlinks: 18, nvlink_gb_per_sec: 450, nvlinks_optional: true}]
    names: [NVIDIA GH200 120GB, NVIDIA GH200 480GB]
    memory_gb_per_sec: 4000
    reached:
      {bf16: 705, memory_gb_per_sec: 2840, host_gb_per_sec: 296, device_to_host_gb_per_sec: 170,
       source: "huggingface/gpu-fryer, NVIDIA/DCGM, mredenti/PowerCapping and openfabric-systems/simllm"}
  gh200-144:
    <<: [*hopper, *grace]
    names: [NVIDIA GH200 144G HBM3e]
    memory_gb_per_sec: 4800
    reached:
      {memory_gb_per_sec: 3120, host_gb_per_sec: 296, device_to_host_gb_per_sec: 170,
       source: "NVIDIA/DCGM, and the smaller GH200's host link"}
  b200:
    <<: [&b200 {fp32: 80, tf32: 1125, bf16: 2250, fp16: 2250, fp8: 4500}, *gen5]
    names: [NVIDIA B200]
    memory_gb_per_sec: 8000
    nvlinks: 18
    nvlink_gb_per_sec: 900
    reached:
      {bf16: 1439, fp8: 2788, memory_gb_per_sec: 5430, nvlink_gb_per_sec: 682,
       source: stas00/ml-engineering and NVIDIA/DCGM}
  b300:
    <<: *b200
    names: [NVIDIA B300 SXM6 AC, NVIDIA B300 SXM6 PC]
    memory_gb_per_sec: 8000
    host_gb_per_sec: 63  # Its own link is of generation 6, below a switch whose way to the CPU is of generation 5.
    nvlinks: 18
    nvlink_gb_per_sec: 900
    reached:
      {bf16: 1381, fp8: 2969, memory_gb_per_sec: 6020, host_gb_per_sec: 25.2, nvlink_gb_per_sec: 678,
       source: "ricardojacomini/b300-benchmarks, stas00/ml-engineering and NVIDIA/DCGM"}
  gb200: &gb200
    names: [NVIDIA GB200]
    <<: {fp32: 80, tf32: 1250, bf16: 2500, fp16: 2500, fp8: 5000}
    memory_gb_per_sec: 8000
    c2c: true
    host_gb_per_sec: 225  # Two GPUs share one Grace.
    nvlinks: 18
    nvlink_gb_per_sec: 900
    nvlink_rack: true
    source: stas00/ml-engineering and Azure/azurehpc-health-checks
    reached:  # Its published 1,822 in bf16 is a burst. This is half of what it sustains in fp8.
      {bf16: 1438, fp8: 2877, memory_gb_per_sec: 3470, host_gb_per_sec: 193, nvlink_gb_per_sec: 647,
       source: "stas00/ml-engineering, NVIDIA/DCGM and Azure/AI-benchmarking-guide"}
  gb300:
    <<: *gb200  # Its memory has GB200's clock (NVIDIA/k8s-test-infra), and so is taken to have its bandwidth.
    names: [NVIDIA GB300]
    pcie_generation: 6  # Its NIC reads it through this link (rdma-core's rdma_topo).
    pcie_width: 16
    reached:
      {memory_gb_per_sec: 6030, host_gb_per_sec: 180, nvlink_gb_per_sec: 681,
       source: NVIDIA/DCGM and Azure/azurehpc-health-checks}
  l40s:
    <<: {fp32: 91.6, tf32: 183, bf16: 362, fp16: 362, fp8: 733, pcie_generation: 4, pcie_width: 16}
    names: [NVIDIA L40S]
    memory_gb_per_sec: 860
    reached: {bf16: 252, memory_gb_per_sec: 657, source: mag-/gpu_benchmark and SpareCores/sc-inspector-data}
  # These three are held down by their power limit, and reach less than half of their peak.
  l4:
    <<: {fp32: 30.3, tf32: 60, bf16: 121, fp16: 121, fp8: 242, pcie_generation: 4, pcie_width: 16}
    names: [NVIDIA L4]
    memory_gb_per_sec: 300
    source: Lightning-AI/pytorch-lightning and IST-DASLab/llmq
    reached:
      {fp32: 10.7, tf32: 24, bf16: 54.9, fp16: 52.5, memory_gb_per_sec: 231,
       source: zzc0721/torch-performance-test-data and SpareCores/sc-inspector-data}
  a10:
    <<: {fp32: 31.2, tf32: 62.5, bf16: 125, fp16: 125, pcie_generation: 4, pcie_width: 16}
    names: [NVIDIA A10]
    memory_gb_per_sec: 600
    source: winston-zhang-orz/gpu-specs
    reached: {fp32: 14, bf16: 56, fp16: 54, memory_gb_per_sec: 469, source: chsasank/device-benchmarks}
  t4:
    <<: {fp32: 8.1, fp16: 65, pcie_generation: 3, pcie_width: 16}
    names: [Tesla T4]
    memory_gb_per_sec: 320
    source: Lightning-AI/pytorch-lightning
    reached:
      {fp32: 4, fp16: 25, memory_gb_per_sec: 234, source: chsasank/device-benchmarks and SpareCores/sc-inspector-data}
  # torch adds up in fp32, for which a GeForce has half of its advertised rates.
  rtx-4090:
    <<: {fp32: 82.6, tf32: 82.6, bf16: 165.2, fp16: 165.2, fp8: 330.3, pcie_generation: 4, pcie_width: 16}
    names: [NVIDIA GeForce RTX 4090]
    memory_gb_per_sec: 1008
    source: IST-DASLab/llmq
    reached:
      {fp32: 46, bf16: 160, fp16: 150, memory_gb_per_sec: 912,
       source: zzc0721/torch-performance-test-data and chsasank/device-benchmarks}
  rtx-5090:
    <<: [*gen5, {fp32: 104.8, tf32: 104.8, bf16: 209.5, fp16: 209.5, fp8: 419}]
    names: [NVIDIA GeForce RTX 5090]
    memory_gb_per_sec: 1792
    source: IST-DASLab/llmq
    # It boosts beyond the clock of its peaks, and then reaches 222 in bf16. The peak stands for that here.
    reached: {fp32: 64, bf16: 209.5, fp16: 209.5, source: zzc0721/torch-performance-test-data}
  rtx-pro-6000: &pro
    <<: [*gen5, {fp32: 125, tf32: 251.9, bf16: 503.8, fp16: 503.8, fp8: 1007.6}]
    names: [NVIDIA RTX PRO 6000 Blackwell Workstation Edition]
    memory_gb_per_sec: 1792
    source: IST-DASLab/llmq
    reached: {fp32: 67.6, tf32: 178, bf16: 334, fp16: 318, source: zzc0721/torch-performance-test-data}
  rtx-pro-6000-max-q:
    <<: [{fp32: 109.7, tf32: 219.5, bf16: 438.9, fp16: 438.9, fp8: 877.9}, *pro]
    names: [NVIDIA RTX PRO 6000 Blackwell Max-Q Workstation Edition]
    reached: {fp32: 52.4, memory_gb_per_sec: 1530, source: NVIDIA/DCGM}
  rtx-pro-6000-server:
    <<: [{fp32: 120, memory_gb_per_sec: 1597}, *pro]  # No source gives its tensor peaks apart from the workstation's.
    names: [NVIDIA RTX PRO 6000 Blackwell Server Edition]
    reached:
      {fp32: 74.9, tf32: 193, bf16: 387, fp16: 313, memory_gb_per_sec: 1457,
       source: zzc0721/torch-performance-test-data and SpareCores/sc-inspector-data}
  # Their ids are from ROCm/k8s-device-plugin. The second is that in a guest.
  mi300x: &mi300x
    <<: [*gen5, {fp32: 163.4, tf32: 653.7, bf16: 1300, fp16: 1300, fp8: 2610}]
    names: [AMD Instinct MI300X, AMD Instinct MI300X VF]
    pci_ids: ["1002:74a1", "1002:74b5"]
    memory_gb_per_sec: 5300
    nvlink_gb_per_sec: 448  # Infinity Fabric.
    mesh_links: 7
    reached:
      {bf16: 659, fp8: 1187, memory_gb_per_sec: 4177, host_gb_per_sec: 56, nvlink_gb_per_sec: 313,
       source: stas00/ml-engineering and ROCm/system-acceptance-docs}
  mi325x:
    <<: *mi300x
    names: [AMD Instinct MI325X, AMD Instinct MI325X VF, AMD Instinct Mi325X VF]
    pci_ids: ["1002:74a5", "1002:74b9"]
    memory_gb_per_sec: 6000
    reached: {bf16: 785, nvlink_gb_per_sec: 304, source: stas00/ml-engineering and ROCm/system-acceptance-docs}
  mi355x:
    <<: [*gen5, {fp32: 157.3, bf16: 2500, fp16: 2500, fp8: 5000}]
    names: [AMD Instinct MI355X, AMD Instinct MI355X VF, AMD Instinct MI355 OAM]
    pci_ids: ["1002:75a3", "1002:75b3"]
    memory_gb_per_sec: 8000
    nvlink_gb_per_sec: 535.5
    mesh_links: 7
    reached:
      {bf16: 1565, fp8: 2061, nvlink_gb_per_sec: 304,
       source: "stas00/ml-engineering, ROCm/ROCmValidationSuite and ROCm/system-acceptance-docs"}
