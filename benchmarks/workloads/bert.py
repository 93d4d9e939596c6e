"""BERT-base and MiniLM-L6. All but PyTorch run the one file that it exports."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import stitchwork as sw
from benchmarks.peers import EAGER, RUNTIMES, TORCH
from benchmarks.workload import Arrays, Compiler, Function, Row, Workload

VOCABULARY = 30522


@dataclass
class Bert(Workload):
    """Inference on `[batch, length]` tokens. Rows after the first end in padding."""

    layers: int = 12
    width: int = 768

    @property
    def flops(self) -> float:
        per_token = 24 * self.width**2 + 4 * self.width * self.shape[1]
        return self.layers * per_token * float(np.prod(self.shape))

    def generate(self, rng: np.random.Generator) -> Arrays:
        return self.tokens(rng, self.shape[1])

    def tokens(self, rng: np.random.Generator, length: int) -> Arrays:
        shape, positions = (self.shape[0], length), np.arange(length)
        ends = np.append(length, rng.integers(length // 2, length, shape[0] - 1))[:, None]
        mask, segments = positions < ends, positions >= ends // 2
        return rng.integers(VOCABULARY, size=shape), *np.int64([mask, segments])

    def executable(self, feeds: Arrays, device: str) -> sw.Executable:
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder, "bert.onnx")).write_bytes(self.with_onnx())
            return sw.from_onnx(path).compile(device=device, precision=self.dtype)

    def with_torch(self, device: str, compiler: Compiler) -> Function:
        import torch

        model = self.module(fused_attention=True).to(device, getattr(torch, self.dtype))
        return compiler(lambda *feeds: [model(*feeds)])

    def with_onnx(self, *feeds: NDArray[Any]) -> bytes:
        """In float32, for any batch and length. Attention is spelled as in the published files,
        of which ONNX Runtime fuses more than of PyTorch's own expansion."""
        return self.module(fused_attention=False).to_onnx()

    def module(self, **options: bool) -> Any:
        from benchmarks import torch_bert

        return torch_bert.Bert(self.layers, self.width, vocabulary=VOCABULARY, **options)


@dataclass
class BertOnNewLengths(Bert):
    """The shape gives the greatest length."""

    count: int = 100

    def __str__(self) -> str:
        return f"{self.count} lengths up to {super().__str__()}"

    def generate_shapes(self, rng: np.random.Generator) -> tuple[Sequence[Arrays], ...]:
        lengths = rng.choice(np.arange(8, self.shape[1] + 1), 3 + self.count, replace=False)
        feeds = [self.tokens(rng, length) for length in lengths]
        return feeds[:3], feeds[3:]

    def with_torch(self, device: str, compiler: Compiler) -> Function:
        import torch

        # cuDNN's attention builds a plan for each length, which takes longer than all the rest.
        torch.backends.cuda.enable_cudnn_sdp(False)
        return super().with_torch(device, compiler)


HALF = "float16"
MINILM = {"layers": 6, "width": 384}

CUDA = [
    Row("bert", Bert((8, 128), HALF), 1.1, TORCH),
    Row("bert-odd", Bert((7, 131), HALF), 1.1, TORCH),
    Row("bert-new-lengths", BertOnNewLengths((8, 256), HALF), 1, EAGER, "new shapes"),
]

CPU = [
    Row("minilm", Bert((1, 128), **MINILM), 1.2, RUNTIMES),
    Row("minilm-odd", Bert((3, 43), **MINILM), 1.2, RUNTIMES),
    Row("minilm-new-lengths", BertOnNewLengths((1, 256), **MINILM), 1, RUNTIMES, "new shapes"),
]
