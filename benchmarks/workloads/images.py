"""Bilinear resizing and grid sampling."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

import stitchwork as sw
from benchmarks.peers import CPU_PEERS, GPU_PEERS
from benchmarks.workload import Arrays, Compiler, Function, Row, Workload


@dataclass
class ImageWorkload(Workload):
    layout: str = "nhwc"

    def __str__(self) -> str:
        return f"{super().__str__()} {self.layout}"

    def extents(self, axes: str) -> list[int]:
        return [self.shape[self.layout.index(axis)] for axis in axes]

    def in_layout(self, function: Any) -> Any:
        """A PyTorch function of an NCHW image, for this layout. Neither permute copies."""
        if self.layout == "nchw":
            return lambda *feeds: [function(*feeds)]
        return lambda x, *others: [function(x.permute(0, 3, 1, 2), *others).permute(0, 2, 3, 1)]


@dataclass
class Resize(ImageWorkload):
    factor: float = 2

    def __str__(self) -> str:
        return f"{super().__str__()} x{self.factor}"

    @property
    def size(self) -> list[int]:
        return [round(extent * self.factor) for extent in self.extents("hw")]

    @property
    def bytes_moved(self) -> float:
        return (1 + self.factor**2) * self.nbytes

    def with_stitchwork(self, x: sw.Tensor) -> Sequence[sw.Tensor]:
        return [sw.resize(x, self.size, layout=self.layout)]

    def with_torch(self, device: str, compiler: Compiler) -> Function:
        from torch.nn.functional import interpolate

        size = self.size
        return compiler(self.in_layout(lambda x: interpolate(x, size, mode="bilinear")))

    def with_jax(self, x: Any) -> Sequence[Any]:
        """By gathers: `jax.image.resize` multiplies by dense matrices."""
        import jax.numpy as jnp

        for axis, count in zip(map(self.layout.index, "hw"), self.size, strict=True):
            length = x.shape[axis]
            p = np.clip((np.arange(count) + 0.5) * length / count - 0.5, 0, length - 1)
            low, high = (jnp.take(x, i.astype(int), axis, mode="clip") for i in (p, np.ceil(p)))
            x = low + (high - low) * (p % 1).astype(x.dtype).reshape(-1, *[1] * (3 - axis))
        return [x]


class GridSample(ImageWorkload):
    """Each pixel is read up to a pixel away from its own place, with zeros outside the image.

    The grid has the image's type, as PyTorch requires.
    """

    @property
    def bytes_moved(self) -> float:
        return (2 + 2 / self.extents("c")[0]) * self.nbytes

    def generate(self, rng: np.random.Generator) -> Arrays:
        batch, height, width = self.extents("nhw")
        pixels = np.stack(np.meshgrid(np.arange(width), np.arange(height)), axis=-1)
        positions = pixels + rng.uniform(-1, 1, (batch, height, width, 2))
        grid = (2 * positions + 1) / (width, height) - 1
        return self.normal(rng, self.shape), grid.astype(self.dtype)

    def with_stitchwork(self, x: sw.Tensor, grid: sw.Tensor) -> Sequence[sw.Tensor]:
        return [sw.grid_sample(x, grid, layout=self.layout)]

    def with_torch(self, device: str, compiler: Compiler) -> Function:
        from torch.nn.functional import grid_sample

        return compiler(self.in_layout(lambda x, grid: grid_sample(x, grid, align_corners=False)))

    def with_jax(self, x: Any, grid: Any) -> Sequence[Any]:
        import jax
        from jax.scipy.ndimage import map_coordinates

        def sample(plane: Any, positions: Any) -> Any:
            return map_coordinates(plane, [positions[..., 1], positions[..., 0]], order=1)

        channels = self.layout.index("c") - 1
        positions = ((grid.astype("float32") + 1) * np.float32(self.extents("wh")) - 1) / 2
        return [jax.vmap(jax.vmap(sample, (channels, None), channels))(x, positions)]


CUDA = [
    Row("resize", Resize((32, 128, 128, 64), "float16"), 1, GPU_PEERS),
    Row("resize-odd", Resize((31, 127, 129, 67), "float16", factor=1.7), 1, GPU_PEERS),
    Row("grid-sample", GridSample((32, 128, 128, 64), "float16"), 4, GPU_PEERS),
    Row("grid-sample-odd", GridSample((31, 127, 129, 67), "float16"), 4, GPU_PEERS),
]
CPU = [
    Row("resize-nchw", Resize((4, 64, 128, 128), layout="nchw"), 2, CPU_PEERS),
    Row("resize-nhwc", Resize((4, 128, 128, 64)), 2, CPU_PEERS),
    Row("resize-nchw-odd", Resize((3, 67, 127, 129), layout="nchw", factor=1.7), 2, CPU_PEERS),
    Row("resize-nhwc-odd", Resize((3, 127, 129, 67), factor=1.7), 2, CPU_PEERS),
    Row("grid-sample-nchw", GridSample((4, 64, 128, 128), layout="nchw"), 1.5, CPU_PEERS),
    Row("grid-sample-nhwc", GridSample((4, 128, 128, 64)), 1.5, CPU_PEERS),
    Row("grid-sample-nchw-odd", GridSample((3, 67, 127, 129), layout="nchw"), 1.5, CPU_PEERS),
    Row("grid-sample-nhwc-odd", GridSample((3, 127, 129, 67)), 1.5, CPU_PEERS),
]
