"""From a kernel to CUDA C++: the threads' coordinates, the loops and the reductions."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from stitchwork.backends.cuda.accesses import Assumptions
from stitchwork.backends.cuda.tiling import choose_tiling, largest_state
from stitchwork.backends.cuda.writer import Writer
from stitchwork.loops.buffers import Buffer
from stitchwork.loops.dtypes import DType
from stitchwork.loops.expr import walk
from stitchwork.loops.integers import (
    Axis,
    Int,
    Integer,
    Maximum,
    Minimum,
    bounds,
    ceil_divide,
    is_size,
    same,
)
from stitchwork.loops.kernel import Kernel, Stage, varies_within
from stitchwork.loops.reducers import Combine
from stitchwork.loops.scalars import Apply, Local, Reduce, Scalar

ENTRY_POINT = "stitched"

_NARROW_LIMIT = 2**30
"""Half of what 32 bits hold, which leaves room for counters that overshoot their last point."""
_PATCH_BYTES = 64
"""The run of memory that neighbouring threads write in a transposing copy."""
_LONGEST_CHAIN = 256
"""The most steps that a float accumulator takes before it is merged into a total."""


@dataclass(frozen=True, eq=False)
class Variant:
    """A kernel's source, whose parameters are the `buffers` and then the `sizes`."""

    source: str
    buffers: tuple[Buffer, ...]
    sizes: tuple[Int, ...]
    blocks: Int
    threads: int
    assumed_zeros: tuple[Int, ...]


def generate(kernel: Kernel, processors: int, *, may_guard: bool = True) -> list[Variant]:
    """The fastest code for sizes like the current ones, then, if that differs, code for any."""
    bits = 32 if may_guard and _has_narrow_indices(kernel) else 64
    best = _Generator(kernel, processors, Assumptions(are_allowed=True)).variant(bits)
    if not best.assumed_zeros:
        return [best]
    return [best, _Generator(kernel, processors, Assumptions(are_allowed=False)).variant(bits)]


def _has_narrow_indices(kernel: Kernel) -> bool:
    """Whether 32 bits hold every index. For symbolic sizes, the comparisons record guards."""
    roots = [part for store in kernel.stores for part in (store.offset, store.value)]
    nodes = list(walk([*roots, *kernel.stops.values()], is_size))
    indices: list[Int] = [kernel.parallel_size, kernel.inner_size]
    indices += [buffer.size for buffer in kernel.reads + kernel.writes]
    for node in nodes:
        if isinstance(node, Integer) and (node.is_size or not isinstance(node, Minimum | Maximum)):
            indices.append(node)
        if not is_size(node):
            indices += [child for child in node.children if isinstance(child, int)]
    spans = map(bounds, dict.fromkeys(indices))
    return all(span and span[0] > -_NARROW_LIMIT and span[1] < _NARROW_LIMIT for span in spans)


def _pointee(kernel: Kernel, buffer: Buffer) -> str:
    if buffer in kernel.writes:
        return str(buffer.dtype)
    operations = (node.operation for node in kernel.nodes if isinstance(node, Apply))
    if buffer.dtype is DType.float16 and not {"copysign", "bitcast"}.isdisjoint(operations):
        return "const float16_with_nan_sign"
    return f"const {buffer.dtype}"


class _Digit(NamedTuple):
    """One place of a flat counter. Each of its `radix` values moves `axis` on by `step`."""

    axis: Axis
    radix: Int
    step: int


class _Generator:
    def __init__(self, kernel: Kernel, processors: int, assumptions: Assumptions) -> None:
        self.kernel, self.assumptions = kernel, assumptions
        self.tiling = choose_tiling(kernel, processors, assumptions)
        self.out = Writer(self.tiling.lane_axis, self.tiling.width, assumptions)
        self.point_digits = self._with_transposition(self._digits(kernel.axes))
        self.step_digits = self._digits(kernel.inner)
        reductions = [reduction for stage in kernel.stages for reduction in stage.reductions]
        self.numbers = {reduction: number for number, reduction in enumerate(reductions)}

    def variant(self, index_bits: int) -> Variant:
        kernel, tiling, out = self.kernel, self.tiling, self.out
        if kernel.inner:
            self._write_reduction()
        else:
            out.repeat(kernel.axes, tiling.repeats)
            first = f"Unsigned(blockIdx.x) * {tiling.teams * tiling.repeats} + threadIdx.x"
            self._write_outer_stores(self._locate_point(f"{first} + r * {tiling.teams}"))

        parameters = [
            f"{_pointee(kernel, b)}* __restrict__ {name}" for b, name in out.buffers.items()
        ]
        parameters += [f"Index {name}" for name in out.sizes.values()]
        threads = tiling.team * tiling.teams
        lines = [
            f"using Index = int{index_bits};",
            f"using Unsigned = uint{index_bits};",
            f'extern "C" __global__ void __launch_bounds__({threads})',
            f"{ENTRY_POINT}({', '.join(parameters)}) {{",
            "  constexpr int r = 0, l = 0;",
            *out.lines,
            "}\n",
        ]
        per_block = tiling.teams * (1 if kernel.inner else tiling.repeats)
        blocks = ceil_divide(_count(self.point_digits), per_block)
        zeros = tuple(self.assumptions.zeros)
        return Variant(
            "\n".join(lines), tuple(out.buffers), tuple(out.sizes), blocks, threads, zeros
        )

    def _digits(self, axes: Sequence[Axis]) -> list[_Digit]:
        steps = [self.tiling.width if axis is self.tiling.lane_axis else 1 for axis in axes]
        return [_Digit(a, self.kernel.stop(a) // s, s) for a, s in zip(axes, steps, strict=True)]

    def _with_transposition(self, digits: list[_Digit]) -> list[_Digit]:
        """Give each block a patch in which both its loads and its stores are runs of memory."""
        if (transposed := self.tiling.transposed) is None:
            return digits
        *others, (axis, count, step) = digits
        itemsize = self.kernel.stores[0].buffer.dtype.itemsize
        run = max(_PATCH_BYTES // (step * itemsize), 1)
        return [
            *(digit for digit in others if digit.axis is not transposed),
            _Digit(axis, ceil_divide(count, run), run * step),
            *(digit for digit in others if digit.axis is transposed),
            _Digit(axis, run, step),
        ]

    def _locate(self, counter: str, digits: Sequence[_Digit], may_overshoot: bool) -> str:
        """Define the digits' axes from a flat counter, and give the condition that it is in range.

        A thread beyond the end moves to the last point, so that its loads need no branch.
        """
        out = self.out
        axes = list(dict.fromkeys(digit.axis for digit in digits))
        rest = out.declare("Unsigned", axes, counter, with_lanes=False)
        conditions = []
        if may_overshoot:
            count = f"Unsigned({out[_count(digits)]})"
            conditions.append(f"{rest} < {count}")
            rest = f"min({rest}, {count} - 1)"
        places: dict[Axis, list[str]] = {axis: [] for axis in axes}
        for digit in reversed(digits):
            value = rest if digit is digits[0] else f"{rest} % {out[digit.radix]}"
            places[digit.axis].append(value if digit.step == 1 else f"{value} * {digit.step}")
            if digit is not digits[0]:
                rest = f"{rest} / {out[digit.radix]}"
        for axis, terms in places.items():
            start = " + ".join(terms)
            if len(terms) > 1:
                start = out.declare("Index", axes, start, with_lanes=False)
                conditions.append(f"{start} < {out[axis.extent]}")
                start = f"min({start}, {out[axis.extent - self.tiling.width]})"
            lane = " + l" if axis is self.tiling.lane_axis else ""
            out.names[axis] = out.declare("Index", [axis], start + lane)
        return " && ".join(conditions) or "true"

    def _locate_point(self, counter: str) -> str:
        per_block = self.tiling.teams * (1 if self.kernel.inner else self.tiling.repeats)
        may_overshoot = not same(_count(self.point_digits) % per_block, 0)
        return self._locate(counter, self.point_digits, may_overshoot)

    def _write_outer_stores(self, condition: str) -> None:
        stores = self.kernel.outer_stores
        self.out.compute(part for store in stores for part in (store.offset, store.value))
        for store in stores:
            self.out.store(store, condition)

    def _write_reduction(self) -> None:
        tiling, out = self.tiling, self.out
        if tiling.is_along_rows:
            member, team = f"threadIdx.x % {tiling.team}", f"threadIdx.x / {tiling.team}"
        else:
            member, team = f"threadIdx.x / {tiling.teams}", f"threadIdx.x % {tiling.teams}"
            if tiling.team > 1:
                states = tiling.team * tiling.teams * tiling.width
                out.line(f"__shared__ uint4 scratch[{states * largest_state(self.kernel) // 16}];")
        out.line(f"const Unsigned member = {member if tiling.team > 1 else 0};")
        is_active = self._locate_point(f"Unsigned(blockIdx.x) * {tiling.teams} + {team}")
        out.line(f"const bool is_active = {is_active};")

        is_step = "true"
        if tiling.is_resident:
            out.repeat(self.kernel.inner, tiling.repeats)
            is_exact = same(_count(self.step_digits), tiling.team * tiling.repeats)
            is_step = self._locate(f"member + r * {tiling.team}", self.step_digits, not is_exact)
        for stage in self.kernel.stages:
            states_of = {reduction: self._start(reduction) for reduction in stage.reductions}
            if tiling.is_resident:
                self._write_steps(stage, states_of, is_step)
            else:
                self._write_loops(stage, states_of)
            for reduction, state in states_of.items():
                self._write_team_merge(reduction, state)
            out.names.update(states_of.items())
        with out.block("if (is_active && member == 0)"):
            self._write_outer_stores("true")

    def _start(self, reduction: Reduce) -> str:
        """Define a reduction's state type and functions, and give the thread's own state."""
        number, reducer = self.numbers[reduction], reduction.reducer
        fields = " ".join(f"{x.dtype} part{k};" for k, x in enumerate(reduction.identity))
        self.out.line(f"struct State{number} {{ {fields} }};")
        state, other = (
            tuple(Local(f"{name}.part{k}", x.dtype) for k, x in enumerate(reduction.identity))
            for name in "ab"
        )
        operands = tuple(Local(f"x{k}", x.dtype) for k, x in enumerate(reduction.operands))
        listed = ", ".join(f"{x.dtype} {x.name}" for x in operands)
        self._write_function("step", number, listed, reducer.step, state, operands)
        self._write_function("merge", number, f"State{number} b", reducer.merge, state, other)
        return self._new_state(reduction)

    def _write_function(
        self, name: str, number: int, parameters: str, combine: Combine, *inputs: tuple[Local, ...]
    ) -> None:
        out = self.out
        with out.block(f"auto {name}{number} = [](State{number} a, {parameters})", closing="};"):
            # Nothing that was computed outside is in reach of the function.
            out.names = {x: x.name for values in inputs for x in values}
            out.line(f"return {self._state(number, combine(*inputs))};")

    def _state(self, number: int, parts: Sequence[Scalar]) -> str:
        return f"State{number}{{{', '.join(self.out[part] for part in parts)}}}"

    def _new_state(self, reduction: Reduce) -> str:
        number = self.numbers[reduction]
        identity = self._state(number, reduction.identity)
        return self.out.declare(f"State{number}", reduction.axes, identity)

    def _write_steps(self, stage: Stage, states: Mapping[Reduce, str], is_step: str) -> None:
        """A stage's work at the inner steps that the thread is at."""
        out = self.out
        out.compute(stage.roots)
        for reduction, state in states.items():
            loops = out.loops([*reduction.axes, *self.kernel.inner])
            arguments = ", ".join([state, *(out[operand] for operand in reduction.operands)])
            stepped = f"step{self.numbers[reduction]}({arguments})"
            out.line(f"{loops}{state} = either({is_step}, {stepped}, {state});")
        for store in stage.stores:
            out.store(store, f"is_active && {is_step}")

    def _write_loops(self, stage: Stage, states: Mapping[Reduce, str]) -> None:
        """A pass over the inner axes: trips of all the repeats, then single steps for the rest."""
        out, team, repeats = self.out, self.tiling.team, self.tiling.repeats

        def write_trip(count: int, into: Mapping[Reduce, str]) -> None:
            out.repeat(self.kernel.inner, count)
            self._locate(f"step + r * {team}", self.step_digits, may_overshoot=False)
            self._write_steps(stage, into, "true")

        nodes = walk(stage.roots, lambda node: not varies_within(node))
        out.compute([node for node in nodes if not varies_within(node)])
        with out.block(""):
            out.line(f"const Unsigned steps = {out[_count(self.step_digits)]};")
            out.line("Unsigned step = member;")
            has_trip, advance = (
                f"step + {(repeats - 1) * team} < steps",
                f"step += {repeats * team}",
            )
            if self._has_long_chains(stage):
                with out.block(f"while ({has_trip})"):
                    partials = {reduction: self._new_state(reduction) for reduction in states}
                    trips = _LONGEST_CHAIN // repeats
                    out.line("#pragma unroll 1")
                    with out.block(f"for (int k = 0; k < {trips} && {has_trip}; ++k, {advance})"):
                        write_trip(repeats, partials)
                    for reduction, state in states.items():
                        merged = f"merge{self.numbers[reduction]}({state}, {partials[reduction]})"
                        out.line(f"{out.loops(reduction.axes)}{state} = {merged};")
            else:
                out.line("#pragma unroll 1")
                with out.block(f"for (; {has_trip}; {advance})"):
                    write_trip(repeats, states)
            out.line("#pragma unroll 1")
            with out.block(f"for (; step < steps; step += {team})"):
                write_trip(1, states)

    def _has_long_chains(self, stage: Stage) -> bool:
        steps = self.kernel.inner_size
        is_long = not isinstance(steps, int) or steps > _LONGEST_CHAIN * self.tiling.team
        return is_long and any(r.identity[0].dtype.is_float for r in stage.reductions)

    def _write_team_merge(self, reduction: Reduce, state: str) -> None:
        tiling, merge = self.tiling, f"merge{self.numbers[reduction]}"
        if tiling.team == 1:
            return
        shape = f"{tiling.team}, {tiling.teams}"
        if tiling.is_along_rows:
            self.out.line(f"merge_along_row<{shape}>({state}, {merge});")
        else:
            lanes = tiling.width if tiling.lane_axis in reduction.axes else 1
            self.out.line(f"merge_down_columns<{shape}, {lanes}>(&{state}, {merge}, scratch);")


def _count(digits: Sequence[_Digit]) -> Int:
    return math.prod(digit.radix for digit in digits)
