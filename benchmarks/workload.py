"""What a benchmark is: one computation, written once for each library."""

from __future__ import annotations

import io
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray

import stitchwork as sw

Arrays = Sequence[NDArray[Any]]
Function = Callable[..., Sequence[Any]]
"""From a library's arrays, one per feed, to its results."""
Compiler = Callable[[Callable[..., Any]], Callable[..., Any]]
"""`torch.compile`, or nothing."""
Timed = Literal["calls", "first result", "warm start", "new shapes"]


@dataclass
class Workload:
    """Each `with_` method gives the same results from the same feeds.

    A method imports its own library, so that an engine's process loads no other. It may be left
    out if no row names a peer that calls it.
    """

    shape: tuple[int, ...]
    dtype: str = "float32"
    is_numpy_in_and_out: ClassVar[bool] = False
    """Whether a timed call takes and gives NumPy arrays, and not the library's own."""

    def __str__(self) -> str:
        return f"{'x'.join(map(str, self.shape))} {self.dtype}"

    @property
    def tolerance(self) -> float:
        """The most that two engines' results may differ by, relative to their norm."""
        return 1e-2 if self.dtype == "float16" else 1e-4

    @property
    def nbytes(self) -> int:
        """The size of an array of this shape and type."""
        return int(np.prod(self.shape)) * np.dtype(self.dtype).itemsize

    @property
    def bytes_moved(self) -> float:
        """The least memory traffic that a call needs, if that is what limits it."""
        return 0

    @property
    def flops(self) -> float:
        """The arithmetic in a call's matrix products, if that is what limits it."""
        return 0

    def generate(self, rng: np.random.Generator) -> Arrays:
        """Make the feeds, and any weights. This is never timed."""
        return [self.normal(rng, self.shape)]

    def generate_shapes(self, rng: np.random.Generator) -> tuple[Sequence[Arrays], ...]:
        """For a row of new shapes, the feeds of the calls that warm up and of the timed ones."""
        raise NotImplementedError

    def normal(self, rng: np.random.Generator, shape: Sequence[int]) -> NDArray[Any]:
        return rng.standard_normal(shape, dtype=np.float32).astype(self.dtype, copy=False)

    def executable(self, feeds: Arrays, device: str) -> sw.Executable:
        """Ours: unless overridden, what `with_stitchwork` builds."""
        graph = sw.Graph()
        inputs = [graph.placeholder(feed.shape, feed.dtype) for feed in feeds]
        results = self.with_stitchwork(*inputs)
        outputs = [x for x in results if isinstance(x, sw.Tensor)]
        updates = [x for x in results if isinstance(x, sw.Operation)]
        return sw.compile(inputs, outputs, updates=updates, device=device)

    def with_stitchwork(self, *feeds: sw.Tensor) -> Sequence[sw.Tensor | sw.Operation]:
        """The results, and any updates."""
        raise NotImplementedError

    def with_torch(self, device: str, compiler: Compiler) -> Function:
        raise NotImplementedError

    def with_jax(self, *feeds: Any) -> Sequence[Any]:
        raise NotImplementedError

    def with_numpy(self, *feeds: NDArray[Any]) -> Arrays:
        raise NotImplementedError

    def with_onnx(self, *feeds: NDArray[Any]) -> bytes:
        """A serialized model: unless overridden, the PyTorch function exported."""
        import torch

        module, file = torch.nn.Module(), io.BytesIO()
        module.forward = self.with_torch("cpu", lambda function: function)
        with warnings.catch_warnings(action="ignore"):
            examples = tuple(map(torch.from_numpy, feeds))
            torch.onnx.export(module, examples, file, opset_version=20, dynamo=False)
        return file.getvalue()


@dataclass(frozen=True)
class Row:
    """A line of the report."""

    name: str
    workload: Workload
    target: float
    """The least ratio to aim for: the fastest peer's time over ours."""
    peers: tuple[str, ...]
    """The first is the judge of the other engines' results."""
    timed: Timed = "calls"
    """A first result is compiling and one call with empty caches. A warm start is a whole new
    process that loads a saved model and calls it once, with its disk cache filled. New shapes
    are the total of many calls, each on a shape that the process has not seen."""
