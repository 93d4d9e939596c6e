"""The engines that rows are measured against."""

EAGER = ("torch",)
COMPILED = ("torch-compile",)
TORCH = (*EAGER, *COMPILED, "torch-graph")
GPU_PEERS = (*TORCH, "jax")
RUNTIMES = (*EAGER, "onnxruntime", "openvino")
CPU_PEERS = (*RUNTIMES, "jax")
LOOP_PEERS = (*EAGER, "jax")
CUDNN = (*EAGER, "torch-graph")
SCAN = ("jax",)
