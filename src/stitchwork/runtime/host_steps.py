"""The plan's yield: steps that Python computes between two stretches of native code."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stitchwork.compiler.backend import Call, HostOp, Launcher, Place, Step
from stitchwork.loops.buffers import Buffer, View
from stitchwork.loops.integers import Sizes, evaluate
from stitchwork.storage.device import Device


class HostSteps:
    def __init__(self, steps: Sequence[Step], device: Device) -> None:
        self._steps, self._device = steps, device

    def bind(self, sizes: Sizes, places: Mapping[Buffer, Place]) -> Launcher:
        def launch(addresses: Sequence[int]) -> None:
            def address(buffer: Buffer) -> int:
                return addresses[places[buffer].slot] + places[buffer].offset

            def fetch(view: View) -> NDArray[Any]:
                dtype, shape = view.buffer.dtype, [evaluate(n, sizes) for n in view.shape]
                start = address(view.buffer) + evaluate(view.offset, sizes) * dtype.itemsize
                raw = self._device.read(start, math.prod(shape) * dtype.itemsize)
                raw.flags.writeable = False
                return raw.view(dtype.numpy).reshape(shape)

            for step in self._steps:
                assert isinstance(step, Call) and isinstance(step.op, HostOp)
                result = np.empty(
                    [evaluate(n, sizes) for n in step.result.extents], step.result.dtype.numpy
                )
                result[...] = step.op.compute(*map(fetch, step.operands))
                self._device.write(address(step.writes[0]), result)

        return launch
