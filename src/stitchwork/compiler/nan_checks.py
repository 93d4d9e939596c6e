"""For `debug_nans`: has the host look at the result of every public op, and at every weight.

The checks run in the order of the ops, and the first NaN ends the run, so the operands of the op
that is blamed had none. What happens within an op or its gradient goes unchecked, since it may make
a NaN and then discard it.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stitchwork.compiler.backend import HostOp
from stitchwork.compiler.nested import Nested, NestedLoop
from stitchwork.compiler.origins import ops_at
from stitchwork.compiler.program import Feed, PassGraph, Program
from stitchwork.compiler.pure import Identity
from stitchwork.errors import NaNError
from stitchwork.graph.node import Operation
from stitchwork.graph.op import Structured
from stitchwork.graph.site import Site
from stitchwork.graph.sources import Stored
from stitchwork.graph.tensor import Tensor
from stitchwork.graph.text import printable
from stitchwork.graph.types import same_type
from stitchwork.loops.dtypes import DType
from stitchwork.loops.indexing import Shape, is_empty
from stitchwork.ops.arithmetic import positive
from stitchwork.ops.complex_numbers import AsComplex, AsPairs
from stitchwork.ops.creation import Full
from stitchwork.ops.elementwise import Elementwise
from stitchwork.ops.rows import Put
from stitchwork.ops.views import Broadcast, Reshape


class _Operand(NamedTuple):
    name: str | None
    dtype: DType
    maker: str


@dataclass(frozen=True, eq=False)
class NaNCheck(Structured):
    """Of an op's result and then its operands, with complex ones as pairs. It gives the result."""

    complaint: str
    dtype: DType
    operands: Mapping[int, _Operand]
    """By their numbers among the op's."""
    is_elementwise: bool
    site: Site

    def shape(self, *shapes: Shape) -> Shape:
        return shapes[0]

    def in_numpy(self, result: NDArray[Any], *operands: NDArray[Any]) -> None:
        result[...] = operands[0]
        are_nan = np.isnan(result).any(-1) if self.dtype.is_complex else np.isnan(result)
        if not are_nan.any():
            return
        lines = [f"{self.complaint} {locate_nans(are_nan, self.dtype)}"]
        for (number, (name, dtype, maker)), pairs in zip(
            self.operands.items(), operands[1:], strict=True
        ):
            x = pairs.astype(np.float64).view(np.complex128)[..., 0] if dtype.is_complex else pairs
            label = "" if name is None else f" {name!r}"
            values = self._values_of(x, are_nan)
            lines.append(f"  input {number}{label}: {dtype}{list(x.shape)}, {maker}; {values}")
        lines.append(f"  at {self.site}: {self.site.source}".removesuffix(": "))
        raise NaNError("\n".join(map(printable, lines)))

    def _values_of(self, x: NDArray[Any], are_nan: NDArray[np.bool]) -> str:
        if self.is_elementwise:
            return f"there it is {np.broadcast_to(x, are_nan.shape)[_first(are_nan)].item():.6g}"
        if x.dtype.kind == "c":
            return f"its magnitudes reach {np.abs(x).max():.6g}"
        return f"it ranges from {float(x.min()):.6g} to {float(x.max()):.6g}"


def locate_nans(are_nan: NDArray[np.bool], dtype: DType) -> str:
    """Such as "at [0, 2] of float32[4, 3], and at 5 more places"."""
    others = int(are_nan.sum()) - 1
    more = f", and at {others:,} more place{'s' * (others > 1)}" if others else ""
    return f"at {list(_first(are_nan))} of {dtype}{list(are_nan.shape)}{more}"


def with_nan_checks(program: Program, makers: Mapping[int, str] = {}) -> Program:
    """`makers` says where a body's feeds come from. Those of a run have been checked before it."""
    graph, suspects = PassGraph(), _suspects(program)
    new: dict[Tensor, Tensor] = {}

    def maker(x: Tensor) -> str:
        if isinstance(op := x.node.op, Feed) and op.number in makers:
            return makers[op.number]
        if isinstance(op, Full) and not x.extents:
            return "a plain number"
        return f"made by {_title(x.node)} at {x.node.site}"

    def within(op: Nested, node: Operation) -> Nested:
        inner = dict(zip(op.numbers, (maker(_behind(x)) for x in node.inputs), strict=True))
        if isinstance(op, NestedLoop):
            state = f"carried by {_title(node)} at {node.site}"
            inner |= dict.fromkeys(op.numbers[: op.carried], state)
        return op.with_bodies(with_nan_checks(body, inner) for body in op.bodies)

    def checked(y: Tensor) -> Tensor:
        parts, operands = _whole_op(y.node)
        # The host cannot be handed an empty tensor, nor codes that are less than a byte.
        shown = {
            number: x
            for number, x in enumerate(operands)
            if not (is_empty(x.extents) or x.dtype.is_subbyte)
        }
        check = NaNCheck(
            _complaint(y),
            y.dtype,
            {number: _Operand(x.name, x.dtype, maker(x)) for number, x in shown.items()},
            all(map(_keeps_places, parts)),
            y.node.site,
        )
        result = HostOp(check)(*(_as_real(new[x]) for x in (y, *shown.values())))
        return AsComplex()(result) if y.dtype.is_complex else result

    for node in program.nodes:
        op, graph.site = node.op, node.site
        op = within(op, node) if isinstance(op, Nested) else op
        copy = graph._add(op, *(new[x] for x in node.inputs))
        new.update(zip(node.outputs, copy.outputs, strict=True))
        new.update({y: checked(y) for y in node.outputs if y in suspects})
    return program.in_terms_of(new)


def _suspects(program: Program) -> set[Tensor]:
    """The weights, and the values that pass from one public op to another or out of the program."""
    passed = set(map(_behind, program.outputs))
    for node in program.nodes:
        for x in () if _is_wire(node) else map(_behind, node.inputs):
            if not _is_part_of(node, x) or isinstance(node.op, Nested | Put):
                passed.add(x)
    # A NaN that is written as a number does no harm until an op lets it through. A row that is put
    # into a tape has been checked, and a look at the whole tape would copy it in every trip.
    return {
        y
        for y in passed
        if y.dtype.is_inexact and not is_empty(y.extents)
        if isinstance(y.node.op, Stored)
        or (y.node.inputs and not isinstance(y.node.op, Nested | Put))
    }


def _whole_op(last: Operation) -> tuple[list[Operation], list[Tensor]]:
    """The nodes that lead to `last` within one op or its gradient, and what they take."""
    parts, operands = [last], []
    for part in parts:
        for x in map(_behind, part.inputs):
            if not _is_part_of(last, x):
                operands += [x] if part is last or x not in operands else []
            elif x.node not in parts:
                parts.append(x.node)
    return parts, operands


def _is_part_of(node: Operation, x: Tensor) -> bool:
    is_given = isinstance(x.node.op, Feed | Stored | Nested)
    return not is_given and ops_at(x.node.site) == ops_at(node.site)


def _keeps_places(node: Operation) -> bool:
    """Whether an element of the result comes from those of the operands that broadcast to it."""
    if isinstance(node.op, Reshape):
        return same_type(node.inputs[0].type, node.outputs[0].type)
    return isinstance(node.op, Elementwise | Broadcast | Full)


def _is_wire(node: Operation) -> bool:
    return isinstance(node.op, Identity) or node.op is positive.op


def _behind(x: Tensor) -> Tensor:
    while _is_wire(x.node):
        x = x.node.inputs[-1]
    return x


def _title(node: Operation) -> str:
    return ", ".join(op.title for op in ops_at(node.site)) or node.op.name


def _complaint(y: Tensor) -> str:
    if not isinstance(y.node.op, Stored):
        return f"{_title(y.node)} made a NaN"
    label = "" if y.name is None else f" {y.name!r}"
    return f"{y.node.op.name}{label} holds a NaN"


def _as_real(x: Tensor) -> Tensor:
    return AsPairs()(x) if x.dtype.is_complex else x


def _first(are_nan: NDArray[np.bool]) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(are_nan.argmax(), are_nan.shape)))
