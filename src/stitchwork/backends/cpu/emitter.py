"""Expressions as LLVM values. One axis at a time may be spread over the lanes of a vector."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from stitchwork.backends.cpu.ir import (
    Function,
    Integral,
    Register,
    constant_vector,
    integer,
    literal,
)
from stitchwork.backends.cpu.operations import Operations, memory_type
from stitchwork.backends.cpu.target import Target
from stitchwork.loops.buffers import Buffer
from stitchwork.loops.dtypes import DType
from stitchwork.loops.expr import Expr, walk
from stitchwork.loops.indexing import depends_on, stride_along
from stitchwork.loops.integers import (
    Axis,
    Data,
    Int,
    Integer,
    Maximum,
    Minimum,
    Quotient,
    Remainder,
    exact_quotient,
    from_terms,
    never_negative,
    same,
)
from stitchwork.loops.kernel import Store
from stitchwork.loops.scalars import TRUE, Apply, Const, Load, Position, Scalar, Within

CACHE_LINE = 64
_WIDEST_ACCESS = 1024
"""In bytes: no vector is wider."""


@dataclass(frozen=True)
class Helper:
    """A function that steps share, and so is compiled once. They are given its address."""

    function: Function


Parameter: TypeAlias = Buffer | int | Integer | Helper


class Unit(NamedTuple):
    """A step's function. It does a range of tasks, which are independent of each other."""

    function: Function
    parameters: list[Parameter]
    tasks: Int
    work: Int
    """Roughly how many vector instructions all the tasks take."""


class Lanes(NamedTuple):
    axis: Axis
    width: int
    mask: Register | None
    """In a loop's last, partial vector: the lanes that exist."""


class Emitter:
    """Values are remembered for as long as the block that computed them is open."""

    def __init__(self, target: Target) -> None:
        self.f = Function("ptr %addresses, ptr %places, i64 %first, i64 %last")
        self.operations = Operations(self.f, target)
        self.known: ChainMap[Expr, Register] = ChainMap()
        self.lanes: Lanes | None = None
        self._target = target
        self._parameters: dict[Parameter, Register] = {}

    def finish(self, tasks: Int, work: Int) -> Unit:
        return Unit(self.f, list(self._parameters), tasks, work)

    def parameter(self, subject: Parameter) -> Register:
        """A size or an address: a place, that is a slot of the addresses and an offset from it."""
        if subject not in self._parameters:
            f, first = self.f, 2 * len(self._parameters)
            with f.at_entry():
                places, addresses = Register("%places", "ptr"), Register("%addresses", "ptr")
                slot, value = (f.load(f.offset(places, "i64", first + k), "i64") for k in (0, 1))
                if isinstance(subject, Buffer | Helper):
                    value = f.offset(f.load(f.offset(addresses, "ptr", slot), "ptr"), "i8", value)
            self._parameters[subject] = value
        return self._parameters[subject]

    @contextmanager
    def scope(self, given: Mapping[Any, Register] = {}) -> Iterator[None]:
        outer, self.known = self.known, self.known.new_child(dict(given))
        yield
        self.known = outer

    @contextmanager
    def loop(self, axis: Axis, start: Integral, stop: Integral) -> Iterator[Register]:
        with self.f.loop(start, stop) as counter, self.scope({axis: counter}):
            yield counter

    @contextmanager
    def each_task(self, axes: Iterable[Axis]) -> Iterator[None]:
        """Tasks are the points of `axes`, in row-major order."""
        with self.f.loop(Register("%first", "i64"), Register("%last", "i64")) as rest:
            digits = {}
            for axis in reversed(list(axes)):
                digits[axis] = self.f.binary("urem", rest, self.index(axis.extent))
                rest = self.f.binary("udiv", rest, self.index(axis.extent))
            with self.scope(digits):
                yield

    def vector_loop(
        self,
        axis: Axis,
        lanes: int,
        span: tuple[Integral, Integral],
        end: Int,
        body: Callable[[], None],
    ) -> None:
        """Whole vectors, then a masked one. The span is cut at whole vectors, or at `end`."""
        f, (start, stop) = self.f, span
        whole_stop = f.binary("and", stop, -lanes)

        def iteration(first: Register, mask: Register | None) -> None:
            self.lanes = Lanes(axis, lanes, mask)
            with self.scope({axis: first}):
                body()
            self.lanes = None

        if not (isinstance(end, int) and end < lanes):
            with f.loop(start, whole_stop, lanes) as first:
                iteration(first, None)
        if exact_quotient(end, lanes) is None:
            left = f.cast("trunc", f.binary("sub", stop, whole_stop), "i32")
            with f.when(f.compare("icmp ne", left, 0)):
                iteration(
                    whole_stop, f.compare("icmp ult", constant_vector(range(lanes), "i32"), left)
                )

    def hoist(self, roots: Iterable[Any]) -> None:
        """Compute now, ahead of a loop, all that does not depend on what the loop brings."""
        ready: set[Expr] = set()
        for node in walk(roots, self.known.__contains__):
            children = (child for child in node.children if isinstance(child, Expr))
            is_computable = isinstance(node, Integer | Const | Apply | Load | Position | Within)
            if node in self.known or (
                is_computable and not isinstance(node, Axis) and ready.issuperset(children)
            ):
                ready.add(node)
                if isinstance(node, Scalar):
                    self.value(node)

    def value(self, root: Scalar) -> Register:
        for node in walk([root], self.known.__contains__):
            if isinstance(node, Scalar) and node not in self.known:
                self.known[node] = self._compute(node)
        return self.known[root]

    def _compute(self, node: Scalar) -> Register:
        match node:
            case Const():
                return literal(node.value, node.dtype)
            case Apply():
                return self.operations.apply(node, [self.known[x] for x in node.operands])
            case Position():
                return self.operations.convert(self.indices(node.index), DType.int64, node.dtype)
            case Within():
                return self.f.compare("icmp ult", self.indices(node.index), self.index(node.extent))
            case Load():
                mask = None if node.mask is TRUE else self.known[node.mask]
                raw = self._load(node.buffer, node.offset, mask)
                return self.operations.from_memory(raw, node.buffer.dtype)
        raise TypeError(node)

    def index(self, value: Int) -> Register:
        """An index in the first lane."""
        if isinstance(value, int):
            return integer(value)
        if value.is_size:
            return self.parameter(value)
        if value not in self.known:
            self.known[value] = self._compute_index(value, self.index)
        return self.known[value]

    def indices(self, value: Int) -> Register:
        """An index in every lane, as a scalar if they agree."""
        if self.lanes is None or self.lanes.width == 1 or not depends_on(value, self.lanes.axis):
            return self.index(value)
        assert isinstance(value, Integer)
        if value is self.lanes.axis:
            return self.f.binary(
                "add", self.index(value), constant_vector(range(self.lanes.width), "i64")
            )
        return self._compute_index(value, self.indices)

    def _compute_index(self, value: Integer, operand: Callable[[Int], Register]) -> Register:
        f = self.f
        if isinstance(value, Data):
            assert isinstance(value.value, Scalar)
            return self.operations.convert(self.value(value.value), value.value.dtype, DType.int64)
        if isinstance(value, Minimum | Maximum):
            name = "smin" if isinstance(value, Minimum) else "smax"
            return f.intrinsic(name, operand(value.left), operand(value.right))
        if isinstance(value, Quotient | Remainder):
            return self._divide(value, operand(value.left), operand(value.right))
        total: Integral = 0
        for monomial, coefficient in value.terms.items():
            term = self.index(from_terms({tuple(a for a in monomial if a.is_size): coefficient}))
            for atom in monomial:
                term = term if atom.is_size else f.binary("mul nsw", operand(atom), term)
            total = f.binary("add nsw", term, total)
        return integer(total)

    def _divide(self, node: Quotient | Remainder, left: Register, right: Register) -> Register:
        f = self.f
        if never_negative(node.left):
            return f.binary("udiv" if isinstance(node, Quotient) else "urem", left, right)
        # Below zero, floor(a / b) is the complement of (the complement of a) / b.
        sign = f.binary("ashr", left, 63)
        quotient = f.binary("xor", f.binary("udiv", f.binary("xor", left, sign), right), sign)
        if isinstance(node, Quotient):
            return quotient
        return f.binary("sub", left, f.binary("mul", quotient, right))

    def address(self, buffer: Buffer, offset: Integral) -> Register:
        return self.f.offset(self.parameter(buffer), memory_type(buffer.dtype), offset)

    def prefetch(self, access: Load | Store, lanes: int, ahead: Int = 0, level: int = 2) -> None:
        """Ask for the lines of a contiguous access, `ahead` elements further on."""
        if not any(isinstance(node, Data) for node in walk([access.offset])):
            first = self.address(access.buffer, self.index(access.offset + ahead))
            to_write = isinstance(access, Store) and level == 1
            for line in range(0, lanes * access.buffer.dtype.itemsize, CACHE_LINE):
                self.f.prefetch(self.f.offset(first, "i8", line), level, to_write=to_write)

    def _stride(self, offset: Int) -> Int | None:
        """From lane to lane."""
        is_scalar = self.lanes is None or self.lanes.width == 1
        return 0 if is_scalar else stride_along(offset, self.lanes.axis)  # type: ignore[union-attr]

    def _load(self, buffer: Buffer, offset: Int, mask: Register | None) -> Register:
        f, element, stride = self.f, memory_type(buffer.dtype), self._stride(offset)
        is_uniform = mask is None or mask.lanes == 1
        if is_uniform and stride is not None and (same(stride, 0) or same(stride, 1)):
            # A masked-off read goes to harmless memory, which is cheaper than masking it.
            pointer = self.address(buffer, self.index(offset))
            pointer = pointer if mask is None else f.select(mask, pointer, f.zeros(_WIDEST_ACCESS))
            return (
                f.load(pointer, element) if same(stride, 0) else self._load_vector(pointer, element)
            )

        assert self.lanes is not None
        count, tail = self.lanes.width, self.lanes.mask
        if mask is None and tail is None and stride is not None:
            return f.pack([f.load(p, element) for p in self._strided(buffer, offset, stride)])
        enabled = f.splat(mask or integer(1, "i1"), count)
        enabled = enabled if tail is None else f.binary("and", enabled, tail)
        if stride is not None and same(stride, 1):
            return self._masked_load(
                "load", self.address(buffer, self.index(offset)), element, enabled
            )
        pointers = self.address(buffer, f.splat(self.indices(offset), count))
        return self._masked_load("gather", pointers, element, enabled)

    def _load_vector(self, pointer: Register, element: str) -> Register:
        assert self.lanes is not None
        if self.lanes.mask is None:
            return self.f.load(pointer, element, self.lanes.width)
        return self._masked_load("load", pointer, element, self.lanes.mask)

    def _masked_load(self, kind: str, pointer: Register, element: str, mask: Register) -> Register:
        zeros = Register("zeroinitializer", element, mask.lanes)
        name = f"llvm.masked.{kind}.{zeros.suffix}.{pointer.suffix}"
        return self.f.call(name, element, mask.lanes, pointer, mask, zeros)

    def _strided(self, buffer: Buffer, offset: Int, stride: Int) -> list[Register]:
        assert self.lanes is not None
        f, first = self.f, self.address(buffer, self.index(offset))
        steps = (f.binary("mul", self.index(stride), lane) for lane in range(self.lanes.width))
        return [f.offset(first, memory_type(buffer.dtype), step) for step in steps]

    def store_all(self, stores: Iterable[Store]) -> None:
        """Every value is computed before any is stored, since a store may be in place."""
        for store, value in [(store, self.value(store.value)) for store in stores]:
            self._store(
                store.buffer, store.offset, self.operations.to_memory(value, store.buffer.dtype)
            )

    def _store(self, buffer: Buffer, offset: Int, raw: Register) -> None:
        f, stride = self.f, self._stride(offset)
        if self.lanes is None or self.lanes.width == 1:
            f.store(raw, self.address(buffer, self.index(offset)))
            return
        raw, tail = f.splat(raw, self.lanes.width), self.lanes.mask
        if stride is not None and same(stride, 1):
            pointer = self.address(buffer, self.index(offset))
            if tail is None:
                f.store(raw, pointer)
            else:
                self._masked_store(raw, pointer, tail)
        elif stride is not None and tail is None:
            for lane, pointer in enumerate(self._strided(buffer, offset, stride)):
                f.store(f.extract(raw, lane), pointer)
        else:
            pointers = self.address(buffer, f.splat(self.indices(offset), raw.lanes))
            enabled = tail or f.splat(integer(1, "i1"), raw.lanes)
            name = f"llvm.masked.scatter.{raw.suffix}.{pointers.suffix}"
            f.call(name, "void", 1, raw, pointers, enabled)

    def _masked_store(self, raw: Register, pointer: Register, mask: Register) -> None:
        f = self.f
        if self._target.truncates_in_stores and raw.element.startswith("i"):
            # If LLVM 22 works out that one lane is left, it stores that lane untruncated, over its
            # neighbours. A condition that always holds keeps the mask from being a constant.
            mask = f.binary("and", mask, f.compare("icmp ne", pointer, Register("null", "ptr")))
        f.call(f"llvm.masked.store.{raw.suffix}.p0", "void", 1, raw, pointer, mask)
