"""From a program to steps: one for each tensor that gets memory."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from stitchwork.compiler.attribution import Attribution
from stitchwork.compiler.backend import Call, Claimed, If, Step, While, claimed_result
from stitchwork.compiler.layout import memory_order
from stitchwork.compiler.nested import Nested, NestedLoop
from stitchwork.compiler.origins import ops_at
from stitchwork.compiler.program import Feed, Program
from stitchwork.graph.node import Operation
from stitchwork.graph.op import Op, Primitive
from stitchwork.graph.tensor import Tensor
from stitchwork.loops.buffers import Buffer, View
from stitchwork.loops.dtypes import DType
from stitchwork.loops.expr import substitute, walk
from stitchwork.loops.indexing import (
    Index,
    Shape,
    axes_among,
    counter,
    counters,
    dot,
    is_empty,
    ravel,
    row_major_strides,
    stride_along,
    unravel,
    volume,
)
from stitchwork.loops.integers import Axis, Int, is_size, same
from stitchwork.loops.kernel import Kernel, Store
from stitchwork.loops.scalars import FALSE, TRUE, Load, Reduce, Scalar, const, load
from stitchwork.loops.transforms import unroll


class Nest(NamedTuple):
    """A step whose kernel is flat: at most one parallel axis and one inner axis.

    Kernels over equally many points have the very same axes, which is how stitching lines them up.
    """

    step: Step
    span: Int
    """Where each point of the two axes lies in a tensor that has an element for all of them."""


@dataclass(frozen=True)
class LazyOperand:
    shape: Shape
    dtype: DType
    element: Callable[[Index, Scalar], Scalar]

    def __call__(self, index: Index, where: Scalar = TRUE) -> Scalar:
        return self.element(index, where)


BodyWriter: TypeAlias = Callable[[Program, Mapping[int, View], Sequence[View]], tuple[Step, ...]]
"""The steps of a body, given where its feeds lie and where its results go."""


class Lowering:
    """Lowers a program's stored tensors on construction, and its outputs on request."""

    def __init__(
        self,
        program: Program,
        stored: set[Tensor],
        sources: dict[Op, Buffer],
        given: Mapping[int, View],
        write_body: BodyWriter,
    ) -> None:
        """`given` has a body's feeds. Other feeds, and stored values, are entered in `sources`."""
        self.nests: list[Nest] = []
        self._sources, self._given, self._write_body = sources, given, write_body
        self._attribution = Attribution(program)
        self._views: dict[Tensor, View] = {}
        self._copies: dict[Tensor, View] = {}
        self._elements: dict[tuple[Tensor, Index, Scalar], Scalar] = {}
        self._taken: set[Buffer] = set()
        """The buffers that cannot serve as an output."""

        outputs = set(program.outputs)
        for node in program.nodes:
            op, y = node.op, node.outputs[0]
            if isinstance(op, Nested):
                self._nested(op, node)
            elif is_empty(y.extents):
                continue
            elif not isinstance(op, Primitive):
                self._views[y] = self._source(op, y)
                self._taken.add(self._views[y].buffer)
            elif isinstance(op, Claimed):
                self._call(op, node)
            elif y in stored:
                self._views[y] = self._emit(y, lambda view, y=y: y not in outputs)  # type: ignore[misc]

    def _source(self, op: Op, y: Tensor) -> View:
        if isinstance(op, Feed) and self._given:
            return self._given[op.number]
        strides, is_aligned = (op.strides, op.is_aligned) if isinstance(op, Feed) else (None, True)
        last = [extent - 1 for extent in y.extents]
        forwards = [0 if isinstance(n, int) and n < 0 else n for n in strides or ()]
        size = volume(y.extents) if strides is None else 1 + dot(last, forwards)
        buffer = self._sources.setdefault(op, Buffer(y.dtype, size, is_aligned, y.extents))
        return View(buffer, y.extents, strides or row_major_strides(y.extents))

    def _nested(self, op: Nested, node: Operation) -> None:
        """A loop overwrites its state, so that is a copy. It reads the rest often, so in order."""
        is_loop, views = isinstance(op, NestedLoop), []
        for position, x in enumerate(node.inputs):
            if is_empty(x.extents):
                views.append(_new_view(x))
            elif position < (len(node.outputs) if is_loop else 1):
                views.append(self._emit(x, lambda view: False))
            else:
                views.append(self.in_memory(x, lambda view: view.is_row_major or not is_loop))
        given = dict(zip(op.numbers, views, strict=True))
        targets = views[: len(node.outputs)] if is_loop else [_new_view(y) for y in node.outputs]
        bodies = tuple(self._write_body(body, given, targets) for body in op.bodies)
        step = (While if is_loop else If)(views[0].buffer, bodies, ops_at(node.site))
        self.nests.append(Nest(step, 0))
        self._views.update(zip(node.outputs, targets, strict=True))

    def _call(self, op: Claimed, node: Operation) -> None:
        operands = [
            self.in_memory(x, lambda view, number=number: op.reads_in_place(number, view))  # type: ignore[misc]
            for number, x in enumerate(node.inputs)
        ]
        y, (result, *others) = node.outputs[0], map(_new_view, node.outputs)
        point = counter("p", result.buffer.size)
        store = Store(result.buffer, point, claimed_result(y.dtype))
        ops = self._attribution.of(y, ChainMap(self._views, self._copies))
        epilogue = Kernel(axes_among([point]), (), (store,), ops=ops)
        call = Call(op, tuple(operands), y.type, epilogue, tuple(view.buffer for view in others))
        self.nests.append(Nest(call, point))
        self._views.update(zip(node.outputs, [result, *others], strict=True))

    def output(self, y: Tensor) -> Buffer:
        """A row-major buffer of its own."""
        if is_empty(y.extents):
            return Buffer(y.dtype, 0)
        view = self._as_view(y)
        if not (
            view is not None
            and view.is_row_major
            and same(view.buffer.size, volume(y.extents))
            and view.buffer not in self._taken
        ):
            view = self._emit(y, lambda view: False)
        self._taken.add(view.buffer)
        return view.buffer

    def in_memory(self, x: Tensor, suits: Callable[[View], bool]) -> View:
        for view in (self._as_view(x), self._copies.get(x)):
            if view is not None and suits(view):
                return view
        self._copies[x] = self._emit(x, suits)
        return self._copies[x]

    def _as_view(self, x: Tensor) -> View | None:
        """`x` as strides over a buffer that exists, if it is no more than that."""
        index = counters("i", x.extents)
        element = self._element(x, index, TRUE)
        if not isinstance(element, Load) or element.buffer.dtype is not x.dtype:
            return None
        strides: list[Any] = [
            stride_along(element.offset, i) if isinstance(i, Axis) else 0 for i in index
        ]
        if any(stride is None for stride in strides):
            return None
        start = element.offset - dot(index, strides)
        return View(element.buffer, x.extents, tuple(strides), start) if is_size(start) else None

    def _emit(self, y: Tensor, suits: Callable[[View], bool]) -> View:
        """Add the kernel for `y`. It is laid out like its sources if that suits, else row-major."""
        outer, inner, value = self._loop_nest(y)
        buffer = _new_buffer(y)
        order = memory_order(value, axes_among(outer))
        view = View(buffer, y.extents, _strides(outer, order))
        if not suits(view):
            order = list(axes_among(outer))
            view = View(buffer, y.extents, _strides(outer, order))

        whole = memory_order(value, [*order, *axes_among(inner)])
        point, flat = _flattened("p", order, is_inner=False)
        step, flat_inner = _flattened("r", [axis for axis in whole if axis.is_inner], is_inner=True)
        span = ravel(whole, [axis.extent for axis in whole])
        value, span = substitute([value, span], flat | flat_inner)
        store, ops = Store(buffer, point, value), self._attribution.of(y, self._views)
        kernel = Kernel(axes_among([point]), axes_among([step]), (store,), ops=ops)
        self.nests.append(Nest(kernel if kernel.inner else unroll(kernel), span))
        self._elements.clear()
        return view

    def _loop_nest(self, y: Tensor) -> tuple[Index, Index, Scalar]:
        """An index for `y`, one for what it reduces over, and the element there."""
        op, outer = y.node.op, counters("i", y.extents)
        if y in self._views or not isinstance(op, Primitive):
            return outer, (), self._element(y, outer, TRUE)
        inner_shape = op.inner_shape(*(x.extents for x in y.node.inputs)) or ()
        if is_empty(inner_shape):
            value = op.lower(outer + (0,) * len(inner_shape), *self._operands(y, FALSE))
            reductions = [node for node in walk([value]) if isinstance(node, Reduce)]
            starts = {p: s for r in reductions for p, s in zip(r.parts, r.identity, strict=True)}
            return outer, (), substitute([value], starts)[0]
        inner = counters("k", inner_shape, is_inner=True)
        return outer, inner, op.lower(outer + inner, *self._operands(y, TRUE))

    def _operands(self, y: Tensor, mask: Scalar) -> list[LazyOperand]:
        def operand(x: Tensor) -> LazyOperand:
            return LazyOperand(
                x.extents, x.dtype, lambda at, where: self._element(x, at, mask & where)
            )

        return [operand(x) for x in y.node.inputs]

    def _element(self, x: Tensor, index: Index, mask: Scalar) -> Scalar:
        if mask is FALSE or is_empty(x.extents):
            return const(0, x.dtype)
        if x in self._views:
            return load(self._views[x].buffer, self._views[x].locate(index), mask)
        key = (x, index, mask)
        if key not in self._elements:
            assert isinstance(x.node.op, Primitive)
            self._elements[key] = x.node.op.lower(index, *self._operands(x, mask))
        return self._elements[key]


def _new_view(y: Tensor) -> View:
    if is_empty(y.extents):
        return View(Buffer(y.dtype, 0), y.extents, y.extents)
    return View(_new_buffer(y), y.extents, row_major_strides(y.extents))


def _new_buffer(y: Tensor) -> Buffer:
    return Buffer(y.dtype, volume(y.extents), shape=y.extents)


def _strides(index: Index, order: Sequence[Axis]) -> tuple[Int, ...]:
    strides = dict(zip(order, row_major_strides([axis.extent for axis in order]), strict=True))
    return tuple(strides[i] if isinstance(i, Axis) else 0 for i in index)


def _flattened(name: str, axes: Sequence[Axis], is_inner: bool) -> tuple[Int, dict[Axis, Int]]:
    """One counter for all of `axes`, and each of them in terms of it."""
    extents = [axis.extent for axis in axes]
    flat = counter(name, volume(extents), is_inner)
    return flat, dict(zip(axes, unravel(flat, extents), strict=True))
