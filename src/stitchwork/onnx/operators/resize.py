"""Resize. Its usual modes are `sw.resize`, and the others weigh gathered pixels, axis by axis."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import reduce
from typing import Any, NamedTuple

import stitchwork as sw
from stitchwork.errors import OnnxError
from stitchwork.graph.tensor import Tensor
from stitchwork.onnx.operators.elementwise import choice, widened
from stitchwork.onnx.sizes import (
    Size,
    are_known,
    as_axis,
    as_tensor,
    as_type,
    entries,
    extent,
    extents,
    iota,
    is_absent,
    is_exactly,
    number,
    with_rank,
)
from stitchwork.onnx.translators import translates

_ROUNDINGS: dict[str, Callable[[Tensor], Tensor]] = {
    "round_prefer_floor": lambda p: sw.ceil(p - 0.5),
    "round_prefer_ceil": lambda p: sw.floor(p + 0.5),
    "floor": sw.floor,
    "ceil": sw.ceil,
}
_BUILT_IN: dict[str, dict[str, Any]] = {
    "half_pixel": {},
    "half_pixel_symmetric": {},
    "pytorch_half_pixel": {},
    "asymmetric": {"center": False},
    "align_corners": {"align_corners": True},
}
"""The keywords of `sw.resize`, where the scale is exactly the ratio of the extents."""
_RADII = {"nearest": 0, "linear": 1, "bilinear": 1, "cubic": 2}
_LARGEST_EXACT_TERM = 1024
"""A scale that is a ratio of smaller numbers is applied in integers, which need no run to tell."""


class _Axis(NamedTuple):
    number: int
    length: Size
    count: Size
    scale: Any = None
    """None if it is `count / length`."""
    region: tuple[Any, Any] = (0.0, 1.0)
    grows: bool = False

    @property
    def may_collapse(self) -> bool:
        """Whether several pixels may become one."""
        return not self.grows and not (are_known(self.count) and self.count > 1)


def cubic_weights(distance: Tensor, a: float) -> Tensor:
    """Keys' kernel."""
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    far = (((distance - 5) * distance + 8) * distance - 4) * a
    return sw.where(distance <= 1, near, sw.where(distance < 2, far, 0))


@dataclass(frozen=True)
class _Method:
    """The attributes that say how values are found."""

    mode: str = "nearest"
    coordinate_transformation_mode: str = "half_pixel"
    nearest_mode: str = "round_prefer_floor"
    antialias: int = 0
    cubic_coeff_a: float = -0.75
    exclude_outside: int = 0
    extrapolation_value: float = 0.0

    def apply(self, x: Tensor, axes: Sequence[_Axis]) -> Tensor:
        radius = choice(_RADII, self.mode, "mode")
        choice(_ROUNDINGS, self.nearest_mode, "nearest_mode")
        y = x if x.dtype.is_float or not radius else sw.astype(x, sw.float64)
        usual = [axis for axis in axes if self._is_built_in(axis, radius)]
        if usual:
            counts = {axis.number: axis.count for axis in usual}
            y = sw.resize(
                y,
                [counts.get(k, length) for k, length in enumerate(extents(y))],
                mode="bilinear" if radius else "nearest",
                layout=None,
                rounding=self.nearest_mode,
                **_BUILT_IN[self.coordinate_transformation_mode],
            )
        outside = []
        for axis in reversed([axis for axis in axes if not self._is_built_in(axis, radius)]):
            positions = self._positions(x.graph, axis)
            y = (
                self._weighted(widened(y), axis, positions, radius)
                if radius
                else self._nearest(y, axis, positions)
            )
            if self.coordinate_transformation_mode == "tf_crop_and_resize":
                is_outside = (positions < 0) | (positions > _real(axis.length - 1, x.graph))
                outside.append(_along(is_outside, y, axis.number))
        if outside:
            fill = as_type(x.graph.constant(self.extrapolation_value), y.dtype)
            y = sw.where(reduce(sw.logical_or, outside), fill, y)
        return as_type(y if x.dtype.is_float or not radius else sw.round(y), x.dtype)

    def _is_built_in(self, axis: _Axis, radius: int) -> bool:
        mapping = self.coordinate_transformation_mode
        if radius > 1 or (radius and self.antialias) or mapping not in _BUILT_IN:
            return False
        if mapping == "pytorch_half_pixel" and axis.may_collapse:
            return False
        return axis.scale is None or mapping == "align_corners"

    def _positions(self, graph: sw.Graph, axis: _Axis) -> Tensor:
        """Where each output pixel lies in the input, in float64."""
        o = iota(graph, axis.count, sw.float64)
        length, count = _real(axis.length, graph), _real(axis.count, graph)
        # A ratio is applied as a product and then a quotient, so that ties stay exact.
        over, under = (length, count) if axis.scale is None else (1, _real(axis.scale, graph))
        start, end = (_real(bound, graph) for bound in axis.region)
        mappings: dict[str, Callable[[], Tensor]] = {
            "half_pixel": lambda: (o + 0.5) * over / under - 0.5,
            "half_pixel_symmetric": lambda: (o + 0.5 - count / 2) * over / under + (length - 1) / 2,
            "pytorch_half_pixel": lambda: sw.where(count > 1, (o + 0.5) * over / under - 0.5, 0),
            "tf_half_pixel_for_nn": lambda: (o + 0.5) * over / under,
            "asymmetric": lambda: o * over / under,
            "align_corners": lambda: sw.divide_no_nan(o * (length - 1), count - 1),
            "tf_crop_and_resize": lambda: sw.where(
                count > 1,
                start * (length - 1) + o * (end - start) * (length - 1) / (count - 1),
                (start + end) / 2 * (length - 1),
            ),
        }
        mapping = choice(mappings, self.coordinate_transformation_mode, "the coordinate mode")
        return mapping()  # type: ignore[no-any-return]

    def _nearest(self, x: Tensor, axis: _Axis, positions: Tensor) -> Tensor:
        return _pixels(x, axis, _ROUNDINGS[self.nearest_mode](positions))

    def _weighted(self, x: Tensor, axis: _Axis, positions: Tensor, radius: Size) -> Tensor:
        graph, narrowing = x.graph, _real(1, x.graph)
        if self.antialias:  # In shrinking, the kernel widens to cover the pixels it would skip.
            ratio = _real(axis.count, graph) / _real(axis.length, graph)
            narrowing = sw.minimum(ratio if axis.scale is None else _real(axis.scale, graph), 1)
            radius = number(sw.astype(sw.ceil(radius / narrowing), sw.int64))
        taps = (
            sw.floor(positions)
            + sw.astype(iota(graph, 2 * radius) + 1 - radius, sw.float64)[:, None]
        )
        distance = abs(taps - positions) * narrowing
        weights = (
            cubic_weights(distance, self.cubic_coeff_a)
            if self.mode == "cubic"
            else sw.relu(1 - distance)
        )
        if self.exclude_outside:
            weights = sw.where((taps >= 0) & (taps < _real(axis.length, graph)), weights, 0)
        weights = as_type(sw.divide_no_nan(weights, sw.sum(weights, axis=0)), x.dtype)
        pixels = _pixels(x, axis, taps)
        weights = _along(weights, pixels, axis.number + 1)
        # A pixel without weight may be infinite.
        return sw.sum(sw.where(sw.equal(weights, 0), 0, weights * pixels), axis=axis.number)


def _real(value: Any, graph: sw.Graph) -> Tensor:
    return as_tensor(value, graph, sw.float64)


def _along(values: Tensor, like: Tensor, axis: int) -> Tensor:
    """With its last axis lined up with that one."""
    return sw.expand_dims(values, list(range(axis + 1 - len(like.extents), 0)))


def _pixels(x: Tensor, axis: _Axis, places: Tensor) -> Tensor:
    return sw.gather(x, sw.clip(sw.astype(places, sw.int64), 0, axis.length - 1), axis=axis.number)


def _scaled(axis: int, length: Size, scale: Any, graph: sw.Graph) -> _Axis:
    if are_known(scale):
        if not 0 < scale < 2**31:
            raise OnnxError(f"a scale must be positive, not {scale}")
        top, bottom = Fraction(scale).as_integer_ratio()
        if bottom == 1:
            return _Axis(axis, length, length if top == 1 else length * top, grows=True)
        if bottom <= _LARGEST_EXACT_TERM:
            is_exact = are_known(length) and length * top % bottom == 0
            return _Axis(axis, length, length * top // bottom, None if is_exact else scale)
    product = as_tensor(length, graph, sw.float32) * as_tensor(scale, graph, sw.float32)
    return _Axis(axis, length, number(sw.astype(product, sw.int64)), scale)


def _sized(x: Tensor, axes: Sequence[int], sizes: Sequence[Size], policy: str) -> list[_Axis]:
    given = [_Axis(k, extent(x, k), size) for k, size in zip(axes, sizes, strict=True)]
    policies = {"stretch": None, "not_larger": sw.minimum, "not_smaller": sw.maximum}
    if (settle := choice(policies, policy, "keep_aspect_ratio_policy")) is None:
        return given
    scale = reduce(settle, [_real(a.count, x.graph) / _real(a.length, x.graph) for a in given])
    counts = [sw.astype(scale * _real(a.length, x.graph) + 0.5, sw.int64) for a in given]
    return [a._replace(count=number(n), scale=scale) for a, n in zip(given, counts, strict=True)]


@translates("Resize", since=11)
def resize(
    x: Tensor,
    roi: Tensor | None = None,
    scales: Any = None,
    sizes: Any = None,
    *,
    axes: Sequence[int] = (),
    keep_aspect_ratio_policy: str = "stretch",
    **attributes: Any,
) -> Tensor:
    method, is_sized = _Method(**attributes), not is_absent(sizes)
    if not is_sized and is_absent(scales):
        raise OnnxError("it needs scales or sizes")
    values = entries(sizes if is_sized else scales, len(axes) or x.ndim)
    x = x if axes else with_rank(x, len(values))
    numbers = [as_axis(k, x) for k in axes] or range(len(values))
    if is_sized:
        changed = _sized(x, numbers, values, keep_aspect_ratio_policy)
    else:
        changed = [
            _scaled(k, extent(x, k), s, x.graph) for k, s in zip(numbers, values, strict=True)
        ]
    if method.coordinate_transformation_mode == "tf_crop_and_resize" and roi is not None:
        bounds = entries(roi, 2 * len(changed))
        regions = zip(bounds[: len(changed)], bounds[len(changed) :], strict=True)
        changed = [a._replace(region=region) for a, region in zip(changed, regions, strict=True)]
    return method.apply(x, [axis for axis in changed if not _is_kept(axis)])


def _is_kept(axis: _Axis) -> bool:
    is_whole = is_exactly(axis.region[0], 0) and is_exactly(axis.region[1], 1)
    is_same = axis.count is axis.length or (
        are_known(axis.length) and is_exactly(axis.count, axis.length)
    )
    return is_whole and is_same and axis.scale is None


@translates("Resize", since=10)
@translates("Upsample", since=7)
def upsample(x: Tensor, scales: Any, *, mode: str = "nearest") -> Tensor:
    return resize(
        x,
        None,
        scales,
        mode=mode,
        coordinate_transformation_mode="asymmetric",
        nearest_mode="floor",
    )
