"""Instantiates `source/scan.cu`, which explains the method and the tiling's terms."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from stitchwork.backends.cuda import spelling
from stitchwork.backends.cuda.handwritten import Handwritten
from stitchwork.backends.cuda.launches import Launch
from stitchwork.backends.cuda.mailboxes import launches_with_mailboxes
from stitchwork.backends.cuda.nvrtc import packaged_source
from stitchwork.backends.cuda.resources import Resources
from stitchwork.backends.cuda.steps import BuiltStep, Modules, Places, place_of
from stitchwork.compiler.backend import Call, Substitute
from stitchwork.compiler.options import Options
from stitchwork.graph.op import Op
from stitchwork.graph.tensor import Tensor
from stitchwork.loops.buffers import View
from stitchwork.loops.dtypes import DType, working_type
from stitchwork.loops.integers import Int, Sizes, evaluate, exact_quotient, hint, same
from stitchwork.loops.scalars import Apply, Local
from stitchwork.ops.cumulative import Scan

_THREADS = 256
_WARP = 32
_LANES = 4
_VECTOR_BYTES = 16
_REGISTERS = 32
"""For a thread's part of a piece. A line that needs a whole block gets up to twice as many."""
_MOST_REPEATS = 32
_NEIGHBOURS = 8
"""Threads whose accesses are side by side, if a line has a vector's worth for so many."""
_TYPICAL_LENGTHS = (64, 1024, 1 << 30)
"""A symbolic length gets code for each, and a binding takes the first that suffices."""


class TiledScan(Substitute, Handwritten):
    primitive: Scan
    claimant = "CUDA scan kernel"

    def reads_in_place(self, number: int, operand: View) -> bool:
        per_vector = _VECTOR_BYTES // operand.buffer.dtype.itemsize
        is_aligned = exact_quotient(operand.offset, per_vector) is not None
        return operand.is_row_major and operand.buffer.is_aligned and is_aligned

    def build(self, call: Call, resources: Resources, options: Options) -> BuiltStep:
        return _ScanStep(self.primitive, call, resources)


def claim_scan(op: Op, inputs: Sequence[Tensor]) -> Tensor | None:
    return TiledScan(op)(*inputs) if isinstance(op, Scan) else None


class Tiling(NamedTuple):
    depth: int
    width: int
    across: int
    members: int
    repeats: int
    is_chained: bool
    is_one_column: bool
    is_spread: bool

    @property
    def piece_length(self) -> int:
        return self.members * self.repeats * self.depth


def tilings(length: Int, inner: Int, dtype: DType) -> list[Tiling]:
    """For pieces of rising length. The last one serves every size."""
    is_one_column, most_lanes = same(inner, 1), min(_VECTOR_BYTES // dtype.itemsize, _LANES)
    lanes = most_lanes
    while exact_quotient(length if is_one_column else inner, lanes) is None:
        lanes //= 2
    is_spread = lanes < most_lanes and hint(inner) >= 2 * _WARP * most_lanes
    depth, width = (lanes, 1) if is_one_column else (1, most_lanes if is_spread else lanes)
    columns = inner // width if isinstance(inner, int) else max(hint(inner), _NEIGHBOURS)
    across = min(_power_of_two_from(columns), _WARP)
    usual_repeats = _REGISTERS // (depth * width * _words(dtype))

    def tiling(length: int) -> Tiling:
        neighbours = min(_NEIGHBOURS // across, math.ceil(length / most_lanes))
        needed = max(math.ceil(length / (usual_repeats * depth)), neighbours)
        members = min(_power_of_two_from(needed), _THREADS // across)
        repeats = min(math.ceil(length / (members * depth)), 2 * usual_repeats, _MOST_REPEATS)
        is_chained = members * repeats * depth < length
        return Tiling(depth, width, across, members, repeats, is_chained, is_one_column, is_spread)

    lengths = [length] if isinstance(length, int) else _TYPICAL_LENGTHS
    return list(dict.fromkeys(map(tiling, lengths)))


def scan_source(scan: Scan, dtype: DType, tiling: Tiling) -> str:
    value = working_type(dtype)
    folded = scan.fold(Local("a", value), Local("b", value))
    assert isinstance(folded, Apply)
    registers = tiling.repeats * tiling.depth * tiling.width * _words(dtype)
    constants = tiling._asdict() | {
        "threads": _THREADS,
        "least_blocks": 4 if registers <= _REGISTERS else 2,
        "is_exclusive": scan.exclusive,
        "is_reversed": scan.reverse,
    }
    fold = spelling.operation(folded, "a", "b")
    identity = spelling.literal(scan.identity(dtype), value)
    lines = [
        f"using Element = {dtype};",
        f"using Value = {value};",
        *(f"constexpr int {name} = {number:d};" for name, number in constants.items()),
        f"__device__ Value identity() {{ return {identity}; }}",
        f"__device__ Value fold(Value a, Value b) {{ return {fold}; }}",
        packaged_source("mailbox.cuh"),
        packaged_source("scan.cu"),
    ]
    return "\n".join(lines)


class _ScanStep:
    def __init__(self, scan: Scan, call: Call, resources: Resources) -> None:
        self._call, self._resources = call, resources
        dtype, (_, length, inner) = call.result.dtype, call.result.extents
        self._variants = {t: scan_source(scan, dtype, t) for t in tilings(length, inner, dtype)}
        self.sources: Sequence[str] = list(self._variants.values())

    def bind(self, modules: Modules, sizes: Sizes, places: Places) -> Sequence[Launch]:
        call = self._call
        outer, length, inner = (evaluate(extent, sizes) for extent in call.result.extents)
        tiling = next(t for t in self._variants if t.is_chained or length <= t.piece_length)
        strips = math.ceil(inner / (tiling.across * tiling.width))
        lines, pieces = outer * strips, math.ceil(length / tiling.piece_length)
        blocks = math.ceil(lines * pieces * tiling.members * tiling.across / _THREADS)
        mailboxes = blocks * tiling.across if pieces > 1 else 0
        return launches_with_mailboxes(
            self._resources,
            modules[self._variants[tiling]],
            "scan",
            (blocks, _THREADS),
            mailboxes * tiling.width * _words(call.result.dtype),
            [place_of(call.operands[0], sizes, places), places[call.writes[0]]],
            [lines, length, inner, strips, pieces],
        )


def _words(dtype: DType) -> int:
    return math.ceil(dtype.bits / 32)


def _power_of_two_from(number: int) -> int:
    return 1 << (number - 1).bit_length()
