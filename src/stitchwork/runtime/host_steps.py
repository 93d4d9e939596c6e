"""The plan's yield: steps that Python does between two stretches of native code."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stitchwork.compiler.backend import Call, Code, Conditional, HostOp, Launcher, Place, While
from stitchwork.loops.buffers import Buffer, View
from stitchwork.loops.integers import Sizes, evaluate
from stitchwork.storage.device import Device
from stitchwork.storage.host import HOST, values_at
from stitchwork.storage.interruption import stop_if_asked


class HostCall:
    def __init__(self, call: Call, device: Device) -> None:
        self._call, self._device = call, device

    def bind(self, sizes: Sizes, places: Mapping[Buffer, Place]) -> Launcher:
        call, op = self._call, self._call.op
        assert isinstance(op, HostOp)

        def launch(addresses: Sequence[int]) -> None:
            def fetch(view: View) -> NDArray[Any]:
                dtype, shape = view.buffer.dtype, [evaluate(n, sizes) for n in view.shape]
                start = _address(places[view.buffer], addresses)
                start += evaluate(view.offset, sizes) * dtype.itemsize
                raw = self._device.read(start, math.prod(shape) * dtype.itemsize)
                raw.flags.writeable = False
                return raw.view(dtype.numpy).reshape(shape)

            dtype, shape = call.result.dtype, tuple(evaluate(n, sizes) for n in call.result.extents)
            start, is_here = _address(places[call.writes[0]], addresses), self._device is HOST
            result = (
                values_at(start, shape, dtype, None) if is_here else np.empty(shape, dtype.numpy)
            )
            with np.errstate(all="ignore"):
                op.primitive.in_numpy(result, *map(fetch, call.operands))
            if not is_here:
                self._device.write(start, result)

        return launch


class HostConditional:
    """A branch or a loop that holds a host step, or whose back end has none of its own."""

    def __init__(self, step: Conditional, bodies: Sequence[Sequence[Code]], device: Device) -> None:
        self._step, self._bodies, self._device = step, bodies, device

    def bind(self, sizes: Sizes, places: Mapping[Buffer, Place]) -> Launcher:
        bodies = [[code.bind(sizes, places) for code in body] for body in self._bodies]

        def is_set(addresses: Sequence[int]) -> bool:
            return bool(self._device.read(_address(places[self._step.flag], addresses), 1)[0])

        def branch(addresses: Sequence[int]) -> None:
            for launch in bodies[0 if is_set(addresses) else 1]:
                launch(addresses)

        def loop(addresses: Sequence[int]) -> None:
            while is_set(addresses):
                stop_if_asked()
                for launch in bodies[0]:
                    launch(addresses)

        return loop if isinstance(self._step, While) else branch


def _address(place: Place, addresses: Sequence[int]) -> int:
    return addresses[place.slot] + place.offset
