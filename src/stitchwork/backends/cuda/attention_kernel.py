"""Instantiates `source/attention/`, which explains the method, in tiles that fit every GPU."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

from stitchwork.backends.attention_passes import AttentionPass, Operands, Role
from stitchwork.backends.cuda.nvrtc import packaged_source
from stitchwork.loops.dtypes import DType, working_type
from stitchwork.loops.integers import same
from stitchwork.ops.attention import NanRows

_MOST_SHARED_BYTES = 99 << 10
"""The least that any supported GPU gives a block."""
_PANEL_BYTES = 128
_WIDEST_SLICE = 128


class Tiling(NamedTuple):
    """The fields are the skeleton's constants."""

    threads: int
    held: int
    """How many rows a thread has a share of."""
    columns: int
    stages: int
    blocks: int
    """How many should fit in a multiprocessor's registers."""
    slices: int = 1
    key_width: int = 0
    value_width: int = 0

    def rows(self, dtype: DType) -> int:
        return self.threads * self.held // (4 if dtype.is_half else 8)

    def shared_bytes(self, dtype: DType, role: Role) -> int:
        def tile(rows: int, width: int) -> int:
            return rows * (width * dtype.itemsize + (0 if dtype.is_half else 16))

        rows, widths = self.rows(dtype), (self.key_width, self.value_width)
        own = sum(tile(rows, width) for width in widths[: 1 if role is Role.RESULT else 2])
        passing = self.stages * sum(tile(self.columns, width) for width in widths)
        statistics = 3072 if role is Role.KEY_GRADIENTS else 1024
        return own + passing + statistics + (0 if dtype.is_half else tile(rows, self.columns))


def _candidates(dtype: DType, role: Role, width: int) -> Iterator[Tiling]:
    """Fastest first."""
    if dtype.is_half:
        if width <= 64 and role is not Role.KEY_GRADIENTS:
            yield Tiling(256, 2, 64, 4, 2)
        yield Tiling(128, 2, 64, 2, 3 if width <= 64 else 2)
        yield Tiling(128, 2, 64, 1, 2)
    else:
        if dtype is DType.float32:
            yield Tiling(128, 4, 64, 1, 2)
            yield Tiling(128, 4, 32, 1, 2)
        yield Tiling(128, 2, 32, 1, 2)


def choose_tiling(role: Role, operands: Operands) -> Tiling:
    dtype = operands.query.buffer.dtype
    features = [int(x.shape[-1]) for x in (operands.key, operands.value)]
    panel = _PANEL_BYTES // dtype.itemsize
    slices = math.ceil(
        max(features) / (_WIDEST_SLICE // 2 if dtype is DType.float64 else _WIDEST_SLICE)
    )
    key_width, value_width = (math.ceil(n / (slices * panel)) * panel for n in features)
    tilings = (
        tiling._replace(slices=slices, key_width=key_width, value_width=value_width)
        for tiling in _candidates(dtype, role, max(key_width, value_width))
        if slices == 1 or tiling.stages == 1
    )
    return next(t for t in tilings if t.shared_bytes(dtype, role) <= _MOST_SHARED_BYTES)


def attention_source(op: AttentionPass, operands: Operands, tiling: Tiling) -> str:
    dtype, mask = operands.query.buffer.dtype, operands.mask
    adds_mask, fill = mask is not None and mask.buffer.dtype.is_float, op.attention.fill
    constants = tiling._asdict() | {member.name: member.value for member in (*Role, *NanRows)}
    constants |= {
        "role": op.role.value,
        "rows": tiling.rows(dtype),
        "shared_bytes": tiling.shared_bytes(dtype, op.role),
        "stack_rank": len(operands.key.shape) - 2,
        "key_features": operands.key.shape[-1],
        "value_features": operands.value.shape[-1],
        "causal": op.attention.causal,
        "has_mask": mask is not None,
        "adds_mask": adds_mask,
        "has_fill": math.isfinite(fill),
        "nan_rows": op.attention.nan_rows,
        "mask_has_rows": mask is not None and not same(mask.strides[-2], 0),
    }
    lines = [
        f"using Element = {dtype};",
        f"using Real = {working_type(dtype)};",
        f"using Mask = {mask.buffer.dtype if mask and adds_mask else DType.uint8};",
        f'#define ELEMENT_IN_PTX "{"bf16" if dtype is DType.bfloat16 else "f16"}"',
        f"constexpr double SCALE = {op.attention.scale!r};",
        f"constexpr Real FILL = {fill if math.isfinite(fill) else 0!r};",
        *(f"constexpr int {name.upper()} = {int(value)};" for name, value in constants.items()),
        packaged_source(f"attention/{'tensor' if dtype.is_half else 'plain'}_cores.cuh"),
        packaged_source("attention/attention.cu"),
    ]
    return "\n".join(lines)
