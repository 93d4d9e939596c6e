"""A few rows times panels of packed codes, which are decoded in registers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce

from stitchwork.backends.cpu.emitter import Emitter, Unit
from stitchwork.backends.cpu.ir import Mutable, Register
from stitchwork.backends.cpu.native import Native
from stitchwork.backends.cpu.target import Target
from stitchwork.compiler.backend import Call, claimed_result
from stitchwork.compiler.panels import Panels
from stitchwork.compiler.quantized_products import (
    PackedProduct,
    fuse_decoding,
    lowest_bit,
    tile_height,
)
from stitchwork.graph.op import Op
from stitchwork.graph.tensor import Tensor
from stitchwork.loops.buffers import View
from stitchwork.loops.dtypes import DType
from stitchwork.loops.indexing import Index, Shape, volume
from stitchwork.loops.integers import (
    Axis,
    Int,
    Sizes,
    as_extent,
    ceil_divide,
    evaluate,
    minimum,
    same,
)
from stitchwork.ops.casts import astype, narrowed, widened
from stitchwork.ops.quantization import Lookup, for_each_member, group_length
from stitchwork.ops.shapes import moveaxis

_LONGEST_RUN = 64
"""In words. Summing each run from zero keeps rounding error low."""
_MOST_ENTRIES = 16
"""A table this small stays in registers."""
_BYTES_AHEAD = 2048


@dataclass(frozen=True)
class QuantizedMatMul(Native):
    """Of the rows, `Panels` of words, and either `[panels, groups, count, width]` or tables."""

    code_type: DType
    columns: Int
    claimant = "CPU quantized product"

    def shape(self, x: Shape, words: Shape, parameters: Shape) -> Shape:
        return (x[0], self.columns)

    def flops(self, call: Call, sizes: Sizes) -> int:
        return 2 * evaluate(volume((*call.result.extents, call.operands[0].shape[1])), sizes)

    def absorbs(self, call: Call) -> bool:
        return True

    def emit(self, call: Call, target: Target) -> Unit:
        return _QuantizedNest(self, call, target).emit()


def claim_quantized(op: Op, inputs: Sequence[Tensor], target: Target) -> Tensor | None:
    return fuse_decoding(op, inputs, partial(_multiply, width=2 * target.lanes()))


def _multiply(product: PackedProduct, width: int) -> Tensor | None:
    parameters, columns = product.parameters, product.codes.extents[2]
    groups, column_groups, count = parameters.extents
    if isinstance(product.op, Lookup):
        splits_panels = not same(column_groups, 1) and columns % (column_groups * width) != 0
        if count > _MOST_ENTRIES or splits_panels:
            return None
    else:
        by_column = for_each_member(parameters, (groups, columns, count)).mT
        parameters = Panels(width)(by_column)
    parameters = moveaxis(astype(parameters, DType.float32), 1, 0)
    x, words = product.in_words(1)
    op = QuantizedMatMul(product.op.code_type, columns)
    return narrowed(op(widened(x), Panels(width)(words), parameters), x.dtype)


class _QuantizedNest:
    """A task is one panel by one tile of rows."""

    def __init__(self, op: QuantizedMatMul, call: Call, target: Target) -> None:
        self.op, self.call, self.lanes = op, call, target.lanes()
        self.x, self.words, self.parameters = call.operands
        self.rows, self.width = as_extent(self.x.shape[0]), int(self.words.shape[2])
        self.has_tables = len(self.parameters.shape) == 3
        # The sums take half of the registers.
        self.height = tile_height(self.rows, target.vector_registers // 4)
        self.panel = Axis("panel", as_extent(self.words.shape[0]), False)
        self.tile = Axis("tile", as_extent(ceil_divide(self.rows, self.height)), False)
        self.group = Axis("group", as_extent(self.parameters.shape[1]), False)
        self.word = Axis("word", as_extent(self.words.shape[1] // self.group.extent), False)
        self.e = Emitter(target)
        self.f = self.e.f
        self.zeros = Register("zeroinitializer", "float", self.width)
        self.totals = self.f.stack(self.zeros.type, self.height)

    def emit(self) -> Unit:
        e, f, length = self.e, self.f, self.e.index(self.word.extent)
        with e.each_task([self.panel, self.tile]):
            for line in range(self.height):
                f.store(self.zeros, self._total(line))
            with (
                e.loop(self.group, 0, e.index(self.group.extent)),
                f.loop(0, length, _LONGEST_RUN) as start,
            ):
                self._add_run(
                    start, f.intrinsic("smin", f.binary("add", start, _LONGEST_RUN), length)
                )
            self._apply_epilogue()
        work = (self.rows + 2) * self.x.shape[1] * self.op.columns // self.lanes
        return e.finish(self.panel.extent * self.tile.extent, work)

    def _address(self, view: View, index: Index) -> Register:
        return self.e.address(view.buffer, self.e.index(view.locate(index)))

    def _total(self, line: Int) -> Register:
        return self.f.offset(self.totals, self.zeros.type, self.e.index(line))

    def _add_run(self, start: Register, stop: Register) -> None:
        e, f, fields = self.e, self.f, 32 // self.op.code_type.bits
        # A lone row has two sums, or each multiply-add would wait for the one before.
        chains = 2 if self.height == 1 else 1
        sums = [[Mutable(f, self.zeros) for _ in range(chains)] for _ in range(self.height)]
        parameters, depth = self._parameters(), self.group * self.word.extent
        # Rows past the end repeat the last one, and their sums are never used.
        rows = (minimum(self.tile * self.height + n, self.rows - 1) for n in range(self.height))
        runs = [self._address(self.x, (row, depth * fields)) for row in rows]
        with e.loop(self.word, start, stop):
            source = self._address(self.words, (self.panel, depth + self.word, 0))
            for line in range(0, 4 * self.width, 64):
                f.prefetch(f.offset(source, "i8", _BYTES_AHEAD + line), level=1)
            words = f.load(source, "i32", self.width)
            for field in range(fields):
                weights = self._unscaled(self._codes(words, field), parameters)
                for run, own in zip(runs, sums, strict=True):
                    factor = f.load(
                        f.offset(run, "float", e.index(self.word * fields + field)), "float"
                    )
                    total = own[field % chains]
                    total.set(f.intrinsic("fmuladd", factor, weights, total.get()))
        for line, own in enumerate(sums):
            run = reduce(partial(f.binary, "fadd"), [total.get() for total in own])
            run = run if self.has_tables else f.binary("fmul", run, parameters[0])
            before = f.load(self._total(line), "float", self.width)
            f.store(f.binary("fadd", before, run), self._total(line))

    def _parameters(self) -> list[Register]:
        """The group's scales and any zero points, or its table in pieces of one register."""
        view, count = self.parameters, int(self.parameters.shape[2])
        if not self.has_tables:
            places = (self._address(view, (self.panel, self.group, k, 0)) for k in range(count))
            return [self.f.load(place, "float", self.width) for place in places]
        number = self.panel * self.width // as_extent(group_length(self.op.columns, view.shape[0]))
        table = self.f.load(self._address(view, (number, self.group, 0)), "float", count)
        pieces = range(0, count, self.lanes)
        return [self.f.shuffle(table, [(k + n) % count for n in range(self.lanes)]) for k in pieces]

    def _codes(self, words: Register, field: int) -> Register:
        bits, shift = self.op.code_type.bits, "ashr" if self.op.code_type.is_signed else "lshr"
        at_the_top = self.f.binary("shl", words, 32 - bits - lowest_bit(field, bits))
        return self.f.binary(shift, at_the_top, 32 - bits)

    def _unscaled(self, codes: Register, parameters: Sequence[Register]) -> Register:
        f = self.f
        if not self.has_tables:
            steps = f.cast("sitofp", codes, "float")
            return f.binary("fsub", steps, parameters[1]) if len(parameters) > 1 else steps
        within = f.binary("and", codes, self.lanes - 1)
        picks = [f.extract(within, lane) for lane in range(self.width)]
        # LLVM makes a permutation of each register's worth of these.
        chosen, *others = (
            f.pack([f.let(f"extractelement {piece}, {pick}", "float") for pick in picks])
            for piece in parameters
        )
        for number, other in enumerate(others, 1):
            chosen = f.select(f.compare("icmp sge", codes, number * self.lanes), other, chosen)
        return chosen

    def _apply_epilogue(self) -> None:
        e, columns, epilogue = self.e, as_extent(self.op.columns), self.call.epilogue
        row, column = Axis("row", self.rows, False), Axis("column", columns, False)
        stores = epilogue.substitute(dict.fromkeys(epilogue.axes, row * columns + column)).stores
        top, left = self.tile * self.height, self.panel * self.width
        span = e.index(left), e.index(minimum(left + self.width, columns))
        with e.loop(row, e.index(top), e.index(minimum(top + self.height, self.rows))):
            totals = self.f.load(self._total(row - top), "float", self.width)
            e.known[claimed_result(DType.float32)] = totals
            e.vector_loop(column, self.width, span, columns, partial(e.store_all, stores))
