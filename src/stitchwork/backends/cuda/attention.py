"""Attention and its gradients, as launches of one tiled kernel."""

from __future__ import annotations

import math
from collections.abc import Sequence

from stitchwork.backends.attention_passes import AttentionPass, Role, in_passes
from stitchwork.backends.cuda.accesses import remainders
from stitchwork.backends.cuda.attention_kernel import attention_source, choose_tiling
from stitchwork.backends.cuda.handwritten import Handwritten
from stitchwork.backends.cuda.launches import KernelLaunch, Launch
from stitchwork.backends.cuda.resources import Resources
from stitchwork.backends.cuda.steps import BuiltStep, Modules, Places, place_of
from stitchwork.compiler.backend import FIXED_SLOT, Call, Place
from stitchwork.compiler.options import Options
from stitchwork.graph.op import Op
from stitchwork.graph.tensor import Tensor
from stitchwork.loops.buffers import View
from stitchwork.loops.integers import Int, Sizes, ceil_divide, evaluate, same
from stitchwork.loops.scalars import const
from stitchwork.ops.attention import Attention, AttentionGradient
from stitchwork.ops.casts import narrowed, widened
from stitchwork.ops.slicing import Slice, Spread

_PIECE_BYTES = 16
"""Features are read in aligned pieces of this size."""
_FEW_KEYS = 32
"""So many leave half of a tile empty."""
_INT32_LIMIT = 2**31 - 2**10
"""Of a length, and of the bytes between rows. A last tile may reach a little further."""


class TiledAttention(AttentionPass, Handwritten):
    claimant = "CUDA attention kernel"

    def reads_in_place(self, number: int, operand: View) -> bool:
        if number < (3 if self.role is Role.RESULT else 4):
            return _lies_in_pieces(operand)
        is_baseline = number == 4
        return operand.is_row_major or not is_baseline

    def build(self, call: Call, resources: Resources, options: Options) -> BuiltStep:
        return _AttentionStep(self, call)


def _lies_in_pieces(view: View) -> bool:
    piece = _PIECE_BYTES // view.buffer.dtype.itemsize
    tails = (tail for n in (view.offset, *view.strides[:-1]) for tail in remainders(n, piece))
    is_aligned = view.buffer.is_aligned and all(same(tail, 0) for tail in tails)
    row_bytes = view.strides[-2] * view.buffer.dtype.itemsize
    return is_aligned and same(view.strides[-1], 1) and -_INT32_LIMIT < row_bytes < _INT32_LIMIT


def claim_attention(op: Op, inputs: Sequence[Tensor]) -> Tensor | None:
    if not isinstance(op, Attention | AttentionGradient):
        return None
    if any(x.extents[-2] >= _INT32_LIMIT for x in inputs):
        return None
    if isinstance(op, Attention) and inputs[0].dtype.is_half and _has_few_keys(inputs[1]):
        return narrowed(op(*map(widened, inputs)), inputs[0].dtype)
    y = in_passes(TiledAttention, op, inputs, _in_whole_pieces)
    shape = op.shape(*(x.extents for x in inputs))
    return Slice((0,) * len(shape), (1,) * len(shape), shape)(y)


def _has_few_keys(key: Tensor) -> bool:
    """Tensor cores round the weights, and over so few that error does not average out."""
    return isinstance(keys := key.extents[-2], int) and keys <= _FEW_KEYS


def _in_whole_pieces(x: Tensor) -> Tensor:
    *others, features = x.extents
    missing, rank = -int(features) % (_PIECE_BYTES // x.dtype.itemsize), len(x.extents)
    shape = (*others, int(features) + missing)
    return Spread((0,) * rank, (1,) * rank, shape, const(0, x.dtype))(x) if missing else x


class _AttentionStep:
    """Its arguments lie side by side, as the fields of the kernel's `Problem`."""

    def __init__(self, op: AttentionPass, call: Call) -> None:
        operands = op.operands(call)
        query, key, value, grad, baseline, statistics, mask, results = operands
        tiling, dtype = choose_tiling(op.role, operands), query.buffer.dtype
        self.sources: Sequence[str] = [attention_source(op, operands, tiling)]
        self._threads, self._shared_bytes = tiling.threads, tiling.shared_bytes(dtype, op.role)

        (*stack_shape, keys, _), (heads, queries) = key.shape, query.shape[-3:-1]
        stacks, members = math.prod(stack_shape), heads // stack_shape[-1]
        owns_keys = op.role is Role.KEY_GRADIENTS
        length, owners = (keys, 1) if owns_keys else (queries, members)
        self._blocks = stacks * owners * ceil_divide(length, tiling.rows(dtype)) * tiling.slices

        def strides(view: View | None) -> list[Int]:
            *batch, head, row, _ = (view or query).strides
            is_per_key = view in (key, value) or (owns_keys and view in results)
            return [*batch, head, 0, row] if is_per_key else [*batch, head * members, head, row]

        strided = (query, key, value, grad, mask, results[0], results[-1])
        self._views = (*strided, baseline, statistics)
        self._numbers = [n for view in strided for n in strides(view)]
        self._numbers += [mask.strides[-1] if mask else 0, *stack_shape]
        self._numbers += [stacks, members, queries, keys]

    def bind(self, modules: Modules, sizes: Sizes, places: Places) -> Sequence[Launch]:
        pointers = [
            Place(FIXED_SLOT, 0) if view is None else place_of(view, sizes, places)
            for view in self._views
        ]
        integers = [evaluate(number, sizes) for number in self._numbers]
        module, blocks = modules[self.sources[0]], evaluate(self._blocks, sizes)
        module.allow("attend", self._shared_bytes)
        return [
            KernelLaunch(
                module,
                "attend",
                blocks,
                self._threads,
                pointers,
                integers,
                None,
                self._shared_bytes,
            )
        ]
