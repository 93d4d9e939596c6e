"""Scalar expressions: what a kernel computes for one element.

Scalars have working types. A load widens a half type to float32 and a store narrows it again.
Nothing is contracted or reassociated, so an expression has one value wherever it is computed.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

from stitchwork.loops.buffers import Buffer
from stitchwork.loops.dtypes import DType, Number, working_type
from stitchwork.loops.expr import Expr, walk
from stitchwork.loops.integers import Int, always_within, never_negative

if TYPE_CHECKING:
    from stitchwork.loops.reducers import Reducer

Value: TypeAlias = "Scalar | Number"

# The operations of `Apply`. Every back end implements all of them.
ARITHMETIC = frozenset({"add", "subtract", "multiply", "negative", "abs", "fma"})
"""Integers wrap around."""
DIVISIONS = frozenset({"divide", "fmod"})
"""As in C. An integer divisor is never 0 or -1."""
EXTREMES = frozenset({"maximum", "minimum", "fmax", "fmin"})
"""The first two propagate NaN and the others skip it. Integers and bools use the first two."""
COMPARISONS = frozenset({"less", "less_equal", "equal", "not_equal"})
BITWISE = frozenset({"and", "or", "xor", "not", "shift_left", "shift_right", "popcount"})
"""The first four take bools too. A shift count is below the type's width."""
ROUNDINGS = frozenset({"floor", "ceil", "trunc", "rint", "to_float16", "to_bfloat16"})
"""The last two round a float32 to the nearest value of that type, and give a float32."""
MOVES = frozenset({"select", "convert", "bitcast", "copysign", "sqrt"})
"""Converting a float to an integer truncates and saturates, and NaN becomes 0."""
TRANSCENDENTALS = frozenset(
    {"exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "pow", "hypot", "erf"}
    | {"sin", "cos", "tan", "asin", "acos", "atan", "atan2"}
    | {"sinh", "cosh", "tanh", "asinh", "acosh", "atanh"}
)
"""Named as in C."""
OPERATIONS = (
    ARITHMETIC | DIVISIONS | EXTREMES | COMPARISONS | BITWISE | ROUNDINGS | MOVES | TRANSCENDENTALS
)


class Scalar(Expr):
    dtype: DType

    def __add__(self, other: Value) -> Scalar:
        return apply("add", self, other)

    def __radd__(self, other: Number) -> Scalar:
        return apply("add", other, self)

    def __sub__(self, other: Value) -> Scalar:
        return apply("subtract", self, other)

    def __rsub__(self, other: Number) -> Scalar:
        return apply("subtract", other, self)

    def __mul__(self, other: Value) -> Scalar:
        return apply("multiply", self, other)

    def __rmul__(self, other: Number) -> Scalar:
        return apply("multiply", other, self)

    def __truediv__(self, other: Value) -> Scalar:
        return apply("divide", self, other)

    def __rtruediv__(self, other: Number) -> Scalar:
        return apply("divide", other, self)

    def __neg__(self) -> Scalar:
        return apply("negative", self)

    def __abs__(self) -> Scalar:
        return apply("abs", self)

    def __lt__(self, other: Value) -> Scalar:
        return apply("less", self, other)

    def __le__(self, other: Value) -> Scalar:
        return apply("less_equal", self, other)

    def __gt__(self, other: Value) -> Scalar:
        return apply("less", other, self)

    def __ge__(self, other: Value) -> Scalar:
        return apply("less_equal", other, self)

    def __and__(self, other: Value) -> Scalar:
        return apply("and", self, other)

    def __or__(self, other: Value) -> Scalar:
        return apply("or", self, other)

    def __xor__(self, other: Value) -> Scalar:
        return apply("xor", self, other)

    def __invert__(self) -> Scalar:
        return apply("not", self)

    def __lshift__(self, other: Value) -> Scalar:
        return apply("shift_left", self, other)

    def __rshift__(self, other: Value) -> Scalar:
        return apply("shift_right", self, other)

    def __bool__(self) -> bool:
        raise TypeError("a scalar expression has no truth value; use select")


class Const(Scalar):
    """Made by `const`. It is interned by spelling, which tells -0.0 from 0.0 and matches NaN."""

    def __init__(self, spelling: str, dtype: DType) -> None:
        super().__init__(spelling)
        self.dtype = dtype
        self.value: Number = _python_type(dtype)(spelling)

    def __repr__(self) -> str:
        return repr(self.value)


class Local(Scalar):
    """A value that the code around the expression provides, such as an accumulator."""

    def __init__(self, name: str, dtype: DType) -> None:
        super().__init__(name)
        self.name, self.dtype = name, dtype

    def __repr__(self) -> str:
        return self.name


class Load(Scalar):
    """An element of a buffer. Where `mask` is false, any value, and memory may not be touched."""

    def __init__(self, buffer: Buffer, offset: Int, mask: Scalar) -> None:
        super().__init__("load", offset, mask)
        self.buffer, self.offset, self.mask = buffer, offset, mask
        self.dtype = working_type(buffer.dtype)

    def rebuild(self, *children: Any) -> Scalar:
        return load(self.buffer, *children)

    def __repr__(self) -> str:
        condition = "" if self.mask is TRUE else f" if {self.mask}"
        return f"{self.buffer.dtype}@{id(self.buffer) & 0xFFFFF:x}[{self.offset}{condition}]"


class Position(Scalar):
    """An index or a size as an int32 or int64 value."""

    def __init__(self, index: Int, dtype: DType) -> None:
        super().__init__("position", index)
        self.index, self.dtype = index, dtype

    def rebuild(self, *children: Any) -> Scalar:
        return position(children[0], self.dtype)

    def __repr__(self) -> str:
        return f"{self.dtype}({self.index})"


class Within(Scalar):
    """Whether `0 <= index < extent`."""

    dtype = DType.bool

    def __init__(self, index: Int, extent: Int) -> None:
        super().__init__("within", index, extent)
        self.index, self.extent = index, extent

    def rebuild(self, *children: Any) -> Scalar:
        return within(*children)

    def __repr__(self) -> str:
        return f"(0 <= {self.index} < {self.extent})"


class Apply(Scalar):
    """One of the `OPERATIONS` on scalars."""

    def __init__(self, operation: str, dtype: DType, *operands: Scalar) -> None:
        assert operation in OPERATIONS, operation
        super().__init__(operation, *operands)
        self.operation, self.dtype, self.operands = operation, dtype, operands

    def rebuild(self, *children: Any) -> Scalar:
        return _simplified(self.operation, self.dtype, *children)

    def __repr__(self) -> str:
        return f"{self.operation}({', '.join(map(repr, self.operands))})"


class Reduce(Expr):
    """The state that `reducer` reaches over all the inner axes of the kernel it stands in."""

    def __init__(self, reducer: Reducer, *operands: Scalar) -> None:
        super().__init__(reducer.name, *operands)
        self.reducer, self.operands = reducer, operands
        self.identity = reducer.identity(operands[0].dtype)
        self.axes = frozenset(axis for axis in self.axes if not axis.is_inner)

    def rebuild(self, *children: Any) -> Reduce:
        return Reduce(self.reducer, *children)

    @property
    def parts(self) -> tuple[Scalar, ...]:
        return tuple(Part(self, number) for number in range(len(self.identity)))

    def __repr__(self) -> str:
        return f"{self.reducer.name}({', '.join(map(repr, self.operands))})"


class Part(Scalar):
    """One value of a reduction's final state."""

    def __init__(self, reduction: Reduce, number: int) -> None:
        super().__init__(f"part{number}", reduction)
        self.reduction, self.number = reduction, number
        self.dtype = reduction.identity[number].dtype

    def rebuild(self, *children: Any) -> Scalar:
        return Part(children[0], self.number)

    def __repr__(self) -> str:
        return f"{self.reduction}.{self.number}"


def _python_type(dtype: DType) -> Any:
    return float if dtype.is_float else complex if dtype.is_complex else int


def const(value: Number, dtype: DType) -> Const:
    return Const(repr(_python_type(dtype)(value)), working_type(dtype))


TRUE, FALSE = const(True, DType.bool), const(False, DType.bool)


def load(buffer: Buffer, offset: Int, mask: Scalar = TRUE) -> Scalar:
    return const(0, buffer.dtype) if mask is FALSE else Load(buffer, offset, mask)


def position(index: Int, dtype: DType = DType.int64) -> Scalar:
    return const(index, dtype) if isinstance(index, int) else Position(index, dtype)


def within(index: Int, extent: Int) -> Scalar:
    if always_within(index, extent):
        return TRUE
    if never_negative(-1 - index) or never_negative(index - extent):
        return FALSE
    return Within(index, extent)


def all_of(*conditions: Scalar) -> Scalar:
    result: Scalar = TRUE
    for condition in conditions:
        result &= condition
    return result


def apply(operation: str, *operands: Value) -> Scalar:
    """An operation on operands of one type, which plain numbers take."""
    scalars = _typed(*operands)
    dtype = DType.bool if operation in COMPARISONS else scalars[0].dtype
    return _simplified(operation, dtype, *scalars)


def select(condition: Scalar, if_true: Value, if_false: Value) -> Scalar:
    choices = _typed(if_true, if_false)
    return _simplified("select", choices[0].dtype, condition, *choices)


def equal(a: Value, b: Value) -> Scalar:
    return apply("equal", a, b)


def is_nan(x: Scalar) -> Scalar:
    return apply("not_equal", x, x) if x.dtype.is_float else FALSE


def fma(a: Value, b: Value, c: Value) -> Scalar:
    """`a * b + c`, rounded once."""
    x, y, z = _typed(a, b, c)
    return apply("fma", x, y, z) if x.dtype.is_float else x * y + z


def bitcast(x: Scalar, dtype: DType) -> Scalar:
    return Apply("bitcast", dtype, x)


def convert(x: Scalar, dtype: DType) -> Scalar:
    """`x` rounded to `dtype`, in that type's working type."""
    if dtype.is_half:
        return round_to(_to_float32_for_half(x), dtype)
    if x.dtype is dtype:
        return x
    return apply("not_equal", x, 0) if dtype is DType.bool else Apply("convert", dtype, x)


def round_to(x: Scalar, dtype: DType) -> Scalar:
    """The value that storing `x` as `dtype` and loading it again would give."""
    is_exact = not dtype.is_half or (isinstance(x, Load) and x.buffer.dtype is dtype)
    return x if is_exact else apply(f"to_{dtype}", x)


def _to_float32_for_half(x: Scalar) -> Scalar:
    """Round to odd: a second rounding then gives what a single one would have."""
    if x.dtype.is_integer and x.dtype.bits == 64:
        # A float64 must hold it exactly, so the bits that it would lose become one sticky bit.
        low = x & 0x7FF
        x = select(equal(low, 0) | (abs(convert(x, DType.float64)) < 2**53), x, (x - low) | 0x800)
    nearest = convert(x, DType.float32)
    if x.dtype is DType.float32 or x.dtype.bits <= 16:
        return nearest
    exact, rounded = convert(x, DType.float64), convert(nearest, DType.float64)
    bits = bitcast(nearest, DType.uint32)
    toward_zero = select(abs(rounded) > abs(exact), bits - 1, bits)
    return select(equal(rounded, exact), nearest, bitcast(toward_zero | 1, DType.float32))


def _typed(*values: Value) -> list[Scalar]:
    dtype = next(value.dtype for value in values if isinstance(value, Scalar))
    return [value if isinstance(value, Scalar) else const(value, dtype) for value in values]


def _simplified(operation: str, dtype: DType, *operands: Scalar) -> Scalar:
    """Settle the conditions that unrolling and bounds have made constant."""
    if operation == "select":
        condition, if_true, if_false = operands
        if isinstance(condition, Const) or if_true is if_false:
            return if_false if condition is FALSE else if_true
    elif dtype is DType.bool and operation in ("and", "or"):
        neutral, absorbing = (TRUE, FALSE) if operation == "and" else (FALSE, TRUE)
        a, b = operands
        if a is absorbing or b is neutral or a is b:
            return a
        if b is absorbing or a is neutral:
            return b
    elif dtype is DType.bool and operation == "not" and isinstance(operands[0], Const):
        return FALSE if operands[0] is TRUE else TRUE
    return Apply(operation, dtype, *operands)


def work_in(value: Scalar, stop: Callable[[Expr], bool] | None = None) -> int:
    """Roughly how many simple instructions an expression takes, above the nodes that `stop` it."""
    nodes = (node for node in walk([value], stop) if not (stop and stop(node)))
    operations = (node.operation for node in nodes if isinstance(node, Apply))
    return sum(
        16 if o in TRANSCENDENTALS else 4 if o in (*DIVISIONS, "sqrt") else 1 for o in operations
    )
