# Dense peaks in TFLOP/s, and memory bandwidth in GB/s. Names match exactly. A figure that is left out is unknown.
# The fp16 peak of these GPUs is their bf16 peak.
source: stas00/ml-engineering, compute/accelerator/README.md
models:
  a100-80-sxm:
    {names: [NVIDIA A100-SXM4-80GB], fp32: 19.5, tf32: 156, bf16: 312, fp16: 312, memory_gb_per_sec: 2000}
  a100-80-pcie:
    {names: [NVIDIA A100 80GB PCIe], fp32: 19.5, tf32: 156, bf16: 312, fp16: 312, memory_gb_per_sec: 1940}
  h100-sxm:
    {names: [NVIDIA H100 80GB HBM3], fp32: 67, tf32: 494.5, bf16: 989, fp16: 989, fp8: 1979, memory_gb_per_sec: 3350}
  h100-pcie:
    {names: [NVIDIA H100 PCIe], fp32: 51, tf32: 378, bf16: 756, fp16: 756, fp8: 1513, memory_gb_per_sec: 2000}
  h200-sxm:
    {names: [NVIDIA H200], fp32: 67, tf32: 494.5, bf16: 989, fp16: 989, fp8: 1979, memory_gb_per_sec: 4800}
  b200:
    {names: [NVIDIA B200], fp32: 80, tf32: 1125, bf16: 2250, fp16: 2250, fp8: 4500, memory_gb_per_sec: 8000}
  gb200:
    {names: [NVIDIA GB200], fp32: 80, tf32: 1250, bf16: 2500, fp16: 2500, fp8: 5000, memory_gb_per_sec: 8000}
  l40s:
    {names: [NVIDIA L40S], fp32: 91.6, tf32: 183, bf16: 362, fp16: 362, fp8: 733, memory_gb_per_sec: 860}
  mi300x:
    {names: [AMD Instinct MI300X], fp32: 163.4, tf32: 653.7, bf16: 1300, fp16: 1300, fp8: 2610, memory_gb_per_sec: 5300}
