"""Sliding windows from their definition, for the cases of convolution and pooling."""

import math
from dataclasses import dataclass

import torch

from selector_cases.table import enum

STYLES = enum("PaddingStyle")


@dataclass(frozen=True)
class Windows:
    """Over the last axes, slowest first. The padding is flat."""

    kernel: tuple
    strides: tuple
    dilations: tuple
    padding: tuple
    style: str = "Explicit"
    ceil: bool = False

    def by_axis(self):
        """As the properties of a descriptor that has some for each axis."""
        sides = ["Front", "Back", "Top", "Bottom", "Left", "Right"][-len(self.padding) :]
        found = {f"padding{side}": n for side, n in zip(sides, self.padding, strict=True)}
        for k, axis in enumerate("ZYX"[-len(self.kernel) :]):
            found |= {
                f"strideIn{axis}": self.strides[k],
                f"dilationRateIn{axis}": self.dilations[k],
            }
        return found | {"paddingStyle": STYLES[self.style]}

    def by_lists(self, amounts="paddingValues"):
        lists = {"strides": self.strides, "dilationRates": self.dilations, amounts: self.padding}
        return lists | {"paddingStyle": STYLES[self.style]}

    def positions(self, k, length):
        """On axis `k`, what each tap of each window reads."""
        stride, reach = self.strides[k], (self.kernel[k] - 1) * self.dilations[k] + 1
        total = max((math.ceil(length / stride) - 1) * stride + reach - length, 0)
        before, after = {
            "TF_VALID": (0, 0),
            "TF_SAME": (total // 2, total - total // 2),
            "ONNX_SAME_LOWER": (total - total // 2, total // 2),
        }.get(self.style, self.padding[2 * k : 2 * k + 2])
        count = (math.ceil if self.ceil else math.floor)(
            (length + before + after - reach) / stride
        ) + 1
        taps = torch.arange(self.kernel[k]) * self.dilations[k]
        return torch.arange(count)[:, None] * stride + taps - before

    def taps(self, x, outside=0.0):
        """The result's axes, and then one of the taps in row-major order."""
        rank = len(self.kernel)
        for k in range(rank):
            x = x.movedim(-rank, -1)
            at = self.positions(k, length := x.shape[-1])
            x = torch.where((at >= 0) & (at < length), x[..., at.clamp(0, length - 1)], outside)
            x = x.movedim(-2, -rank - 1)
        return x.flatten(-rank)
