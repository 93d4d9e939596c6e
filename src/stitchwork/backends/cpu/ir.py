"""Writes one LLVM function as text, which is several times faster than building objects."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from typing import NamedTuple

import numpy as np

from stitchwork.loops.dtypes import DType, Number

_ATTRIBUTES = 'nounwind "prefer-vector-width"="512" "probe-stack"="inline-asm"'
"""Otherwise LLVM splits 512-bit vectors, and a large frame can leap over a small stack's end."""


def element_type(dtype: DType) -> str:
    """In registers. Half types exist there only as their bits."""
    if dtype is DType.bool:
        return "i1"
    return {DType.float32: "float", DType.float64: "double"}.get(dtype, f"i{dtype.bits}")


def vector_type(element: str, lanes: int) -> str:
    return element if lanes == 1 else f"<{lanes} x {element}>"


class Register(NamedTuple):
    """A value or a literal. It prints with its type, as most operands are written."""

    name: str
    element: str
    lanes: int = 1

    @property
    def type(self) -> str:
        return vector_type(self.element, self.lanes)

    @property
    def suffix(self) -> str:
        """How its type appears in an intrinsic's name."""
        element = {"float": "f32", "double": "f64", "ptr": "p0"}.get(self.element, self.element)
        return element if self.lanes == 1 else f"v{self.lanes}{element}"

    def __str__(self) -> str:
        return f"{self.type} {self.name}"


Integral = Register | int


def integer(value: Integral, element: str = "i64") -> Register:
    return Register(str(value), element) if isinstance(value, int) else value


def literal(value: Number, dtype: DType) -> Register:
    if not dtype.is_float:
        return Register(str(int(value)), element_type(dtype))
    with np.errstate(over="ignore"):
        exact = float(dtype.numpy.type(value))
    return Register("0x" + struct.pack(">d", exact).hex().upper(), element_type(dtype))


def constant_vector(values: Sequence[int], element: str) -> Register:
    return Register("<" + ", ".join(f"{element} {v}" for v in values) + ">", element, len(values))


class Function:
    """Loop counters and accumulators are stack slots, which LLVM's first pass makes registers."""

    def __init__(self, signature: str) -> None:
        self._signature = signature
        self._globals: dict[str, None] = {}
        self._entry: list[str] = []
        self._body: list[str] = []
        self._numbers = count()

    def text(self, name: str) -> str:
        head = f"define void @{name}({self._signature}) {_ATTRIBUTES} {{"
        return "\n".join([*self._globals, head, *self._entry, *self._body, "ret void", "}"])

    def declare(self, line: str) -> None:
        self._globals[line] = None

    def do(self, instruction: str) -> None:
        self._body.append(instruction)

    def let(self, instruction: str, element: str, lanes: int = 1) -> Register:
        result = Register(f"%v{next(self._numbers)}", element, lanes)
        self._body.append(f"{result.name} = {instruction}")
        return result

    @contextmanager
    def at_entry(self) -> Iterator[None]:
        body, self._body = self._body, self._entry
        yield
        self._body = body

    def binary(self, opcode: str, a: Integral, b: Integral) -> Register:
        a, b = self.widest(*_integers(a, b))
        return self.let(f"{opcode} {a}, {b.name}", a.element, a.lanes)

    def compare(self, opcode: str, a: Integral, b: Integral) -> Register:
        a, b = self.widest(*_integers(a, b))
        return self.let(f"{opcode} {a}, {b.name}", "i1", a.lanes)

    def select(self, condition: Register, a: Integral, b: Integral) -> Register:
        _, a, b = self.widest(condition, *_integers(a, b))
        return self.let(f"select {condition}, {a}, {b}", a.element, a.lanes)

    def cast(self, opcode: str, value: Register, element: str) -> Register:
        return self.let(
            f"{opcode} {value} to {vector_type(element, value.lanes)}", element, value.lanes
        )

    def call(self, name: str, element: str, lanes: int, *arguments: Register) -> Register:
        result = vector_type(element, lanes)
        self.declare(f"declare {result} @{name}({', '.join(a.type for a in arguments)})")
        instruction = f"call {result} @{name}({', '.join(map(str, arguments))})"
        if element != "void":
            return self.let(instruction, element, lanes)
        self.do(instruction)
        return Register("", "void")

    def intrinsic(self, name: str, *operands: Integral) -> Register:
        """One whose operands and result all have one type."""
        first, *others = self.widest(*map(integer, operands))
        return self.call(f"llvm.{name}.{first.suffix}", first.element, first.lanes, first, *others)

    def splat(self, value: Register, lanes: int) -> Register:
        if value.lanes == lanes:
            return value
        if not value.name.startswith("%"):
            return Register(f"splat ({value})", value.element, lanes)
        first = self.insert(Register("poison", value.element, lanes), value, 0)
        return self.shuffle(first, [0] * lanes)

    def widest(self, *values: Register) -> list[Register]:
        lanes = max(value.lanes for value in values)
        return [self.splat(value, lanes) for value in values]

    def shuffle(self, vector: Register, picks: Sequence[int]) -> Register:
        if len(picks) == 1:
            return self.extract(vector, picks[0])
        order = constant_vector(picks, "i32")
        return self.let(
            f"shufflevector {vector}, {vector.type} poison, {order}", vector.element, len(picks)
        )

    def extract(self, vector: Register, lane: Integral) -> Register:
        if vector.lanes == 1:
            return vector
        return self.let(f"extractelement {vector}, {integer(lane, 'i32')}", vector.element)

    def across_lanes(self, name: str, vector: Register) -> Register:
        return self.call(f"llvm.vector.reduce.{name}.{vector.suffix}", vector.element, 1, vector)

    def insert(self, vector: Register, value: Register, lane: int) -> Register:
        return self.let(
            f"insertelement {vector}, {value}, i32 {lane}", vector.element, vector.lanes
        )

    def pack(self, values: Sequence[Register]) -> Register:
        if len(values) == 1:
            return values[0]
        vector = Register("poison", values[0].element, len(values))
        for lane, value in enumerate(values):
            vector = self.insert(vector, value, lane)
        return vector

    def offset(self, pointer: Register, element: str, index: Integral) -> Register:
        index = integer(index)
        return self.let(f"getelementptr {element}, {pointer}, {index}", "ptr", index.lanes)

    def load(self, pointer: Register, element: str, lanes: int = 1) -> Register:
        return self.let(f"load {vector_type(element, lanes)}, {pointer}, align 1", element, lanes)

    def store(self, value: Register, pointer: Register) -> None:
        self.do(f"store {value}, {pointer}, align 1")

    def stream(self, value: Register, pointer: Register, alignment: int) -> None:
        """Store past the caches, without first reading the line."""
        self.declare("!0 = !{i32 1}")
        self.do(f"store {value}, {pointer}, align {alignment}, !nontemporal !0")

    def prefetch(self, pointer: Register, level: int, *, to_write: bool = False) -> None:
        """Ask for a line in the first (1) or second (2) level of cache. It cannot fault."""
        hints = (integer(n, "i32") for n in (int(to_write), 4 - level, 1))
        self.call("llvm.prefetch.p0", "void", 1, pointer, *hints)

    def stack(self, type: str, length: int = 1) -> Register:
        with self.at_entry():
            return self.let(f"alloca {type}, i64 {length}, align 64", "ptr")

    def zeros(self, nbytes: int) -> Register:
        self.declare(f"@zeros{nbytes} = private constant [{nbytes} x i8] zeroinitializer, align 64")
        return Register(f"@zeros{nbytes}", "ptr")

    @contextmanager
    def loop(self, start: Integral, stop: Integral, step: Integral = 1) -> Iterator[Register]:
        counter = Mutable(self, integer(start))
        with self.when(self.compare("icmp slt", start, stop)):
            again, done = self._labels(2)
            self.do(f"br label %{again}\n{again}:")
            value = counter.get()
            yield value
            following = self.binary("add nsw", value, step)
            counter.set(following)
            goes_on = self.compare("icmp slt", following, stop)
            self.do(f"br {goes_on}, label %{again}, label %{done}\n{done}:")

    @contextmanager
    def while_loop(self, condition: Callable[[], Register]) -> Iterator[None]:
        again, body, done = self._labels(3)
        self.do(f"br label %{again}\n{again}:")
        self.do(f"br {condition()}, label %{body}, label %{done}\n{body}:")
        yield
        self.do(f"br label %{again}\n{done}:")

    @contextmanager
    def when(self, condition: Register) -> Iterator[None]:
        then, done = self._labels(2)
        self.do(f"br {condition}, label %{then}, label %{done}\n{then}:")
        yield
        self.do(f"br label %{done}\n{done}:")

    def branch(
        self, condition: Register, if_true: Callable[[], object], if_false: Callable[[], object]
    ) -> None:
        *sides, done = self._labels(3)
        self.do(f"br {condition}, label %{sides[0]}, label %{sides[1]}")
        for label, write in zip(sides, (if_true, if_false), strict=True):
            self.do(f"{label}:")
            write()
            self.do(f"br label %{done}")
        self.do(f"{done}:")

    def _labels(self, how_many: int) -> list[str]:
        return [f"b{next(self._numbers)}" for _ in range(how_many)]


class Mutable:
    def __init__(self, function: Function, initial: Register) -> None:
        self._function, self._like = function, initial
        self._slot = function.stack(initial.type)
        self.set(initial)

    def get(self) -> Register:
        return self._function.load(self._slot, self._like.element, self._like.lanes)

    def set(self, value: Register) -> None:
        self._function.store(self._function.splat(value, self._like.lanes), self._slot)


def _integers(a: Integral, b: Integral) -> tuple[Register, Register]:
    element = next((x.element for x in (a, b) if isinstance(x, Register)), "i64")
    return integer(a, element), integer(b, element)
