"""Kernels that spend much of their work on finding where to read, as those that resample do."""

from __future__ import annotations

from stitchwork.loops.integers import Axis, Data
from stitchwork.loops.kernel import Kernel

_WORTH_SHARING = 14
"""In nodes. A plain gather has fewer."""


def sharing_axes(kernel: Kernel) -> list[Axis]:
    """The axes, such as an image's channels, along which the most of that work stays the same."""
    if kernel.inner or not any(isinstance(node, Data) and node.axes for node in kernel.nodes):
        return []
    shared = {
        axis: sum(axis not in node.axes for node in kernel.nodes if node.axes)
        for axis in kernel.axes
    }
    enough = max(_WORTH_SHARING, 0.75 * max(shared.values(), default=0))
    return [axis for axis, nodes in shared.items() if nodes >= enough]
