"""A few rows times quantized weights, as in a language model that is generating."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

import stitchwork as sw
from benchmarks.peers import COMPILED, GPU_PEERS, LOOP_PEERS
from benchmarks.workload import Arrays, Compiler, Function, Row, Workload

_LONGEST_ONNX_BLOCK = 256


@dataclass
class QuantizedMatMul(Workload):
    """`x @ dequantize(w).T`. The shape is the rows, the depth and the columns."""

    bits: int = 8
    group: int | None = None
    """The codes that share a scale, if not all those of a column."""

    def __str__(self) -> str:
        groups = f" in groups of {self.group}" if self.group else ""
        return f"{super().__str__()}, int{self.bits}{groups}"

    @property
    def bytes_moved(self) -> float:
        return self.shape[1] * self.shape[2] * self.bits / 8

    def generate(self, rng: np.random.Generator) -> Arrays:
        (rows, depth, columns), limit = self.shape, 2 ** (self.bits - 1)
        groups = depth // (self.group or depth)
        self.codes = rng.integers(-limit, limit, (columns, groups, depth // groups), np.int8)
        self.scale = self.normal(rng, (columns, groups, 1)) / limit
        return [self.normal(rng, (rows, depth))]

    def with_stitchwork(self, x: sw.Tensor) -> Sequence[sw.Tensor]:
        codes = self.codes.reshape(len(self.codes), -1).astype(sw.DType[f"int{self.bits}"].numpy)
        return [x @ sw.dequantize(x.graph.constant(codes), self.scale[..., 0]).T]

    def with_torch(self, device: str, compiler: Compiler) -> Function:
        import torch

        codes, scale = (torch.from_numpy(x).to(device) for x in (self.codes, self.scale))
        return compiler(lambda x: [x @ (codes * scale).flatten(1).T])

    def with_jax(self, x: Any) -> Sequence[Any]:
        from jax import lax

        # Without the barrier, XLA would keep the weights as floats.
        codes, scale = lax.optimization_barrier((self.codes, self.scale))
        return [x @ (codes * scale).reshape(len(codes), -1).T]

    def with_onnx(self, *feeds: Any) -> bytes:
        """ONNX Runtime's own kernel, with its arithmetic in float32. It needs short groups."""
        from onnx import TensorProto, helper, numpy_helper

        (rows, depth, columns), block = self.shape, self.group or _LONGEST_ONNX_BLOCK
        codes = self.codes.view(np.uint8).reshape(columns, -1, block) + 2 ** (self.bits - 1)
        weights = {
            "codes": codes if self.bits == 8 else codes[..., ::2] | codes[..., 1::2] << 4,
            "scale": np.broadcast_to(self.scale[..., 0], codes.shape[:2]),
        }
        sizes = {"K": depth, "N": columns, "bits": self.bits, "block_size": block}
        node = helper.make_node(
            "MatMulNBits", ["x", *weights], ["y"], domain="com.microsoft", **sizes
        )
        x = helper.make_tensor_value_info("x", TensorProto.FLOAT, (rows, depth))
        y = helper.make_tensor_value_info("y", TensorProto.FLOAT, (rows, columns))
        constants = [numpy_helper.from_array(values, name) for name, values in weights.items()]
        graph = helper.make_graph([node], "product", [x], [y], constants)
        opsets = [helper.make_opsetid("", 20), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString()


_CPU_PEERS = (*LOOP_PEERS, *COMPILED)
_WITH_ONNX = (*_CPU_PEERS, "onnxruntime")

CPU = [
    Row("quantized-int8", QuantizedMatMul((1, 4096, 4096)), 1, _WITH_ONNX),
    Row("quantized-int4", QuantizedMatMul((1, 4096, 4096), bits=4, group=32), 1, _WITH_ONNX),
    Row("quantized-odd", QuantizedMatMul((5, 4100, 4099), bits=4, group=100), 1, _CPU_PEERS),
]
CUDA = [
    Row("quantized-int8", QuantizedMatMul((1, 8192, 8192), "float16"), 1, GPU_PEERS),
    Row("quantized-int4", QuantizedMatMul((1, 8192, 8192), "float16", 4, 128), 1, GPU_PEERS),
    Row("quantized-odd", QuantizedMatMul((5, 8200, 8191), "float16", 4, 100), 1, GPU_PEERS),
]
