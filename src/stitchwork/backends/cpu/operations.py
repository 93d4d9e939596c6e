"""Scalar operations as LLVM instructions, on as many lanes as their operands have."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from stitchwork.backends.cpu import formulas
from stitchwork.backends.cpu.ir import Function, Register, element_type, literal
from stitchwork.backends.cpu.target import Target
from stitchwork.loops.dtypes import DType
from stitchwork.loops.expr import Expr, walk
from stitchwork.loops.reducers import MAX, MAX_SKIPPING_NAN
from stitchwork.loops.scalars import TRANSCENDENTALS, Apply, Const, Local, Part, Scalar

# Each entry is for floats, signed integers, and unsigned integers or bools.
_INSTRUCTIONS = {
    "add": ("fadd", "add", "add"),
    "subtract": ("fsub", "sub", "sub"),
    "multiply": ("fmul", "mul", "mul"),
    "divide": ("fdiv", "sdiv", "udiv"),
    "fmod": ("frem", "srem", "urem"),
    "and": ("", "and", "and"),
    "or": ("", "or", "or"),
    "xor": ("", "xor", "xor"),
    "shift_left": ("", "shl", "shl"),
    "shift_right": ("", "ashr", "lshr"),
}
_COMPARISONS = {
    "less": ("fcmp olt", "icmp slt", "icmp ult"),
    "less_equal": ("fcmp ole", "icmp sle", "icmp ule"),
    "equal": ("fcmp oeq", "icmp eq", "icmp eq"),
    "not_equal": ("fcmp une", "icmp ne", "icmp ne"),
}
_INTRINSICS = {"fma": "fmuladd", "popcount": "ctpop", "rint": "rint", "sqrt": "sqrt"} | {
    name: name for name in ("floor", "ceil", "trunc", "copysign")
}


class Accumulator(Local):
    """Part of a reduction's state. It starts as a number, so if NaN is skipped it stays one."""


def calls_libm(node: Expr) -> bool:
    """Whether an operation is done lane by lane, by the C library."""
    if not isinstance(node, Apply) or node.operation not in TRANSCENDENTALS:
        return False
    return node.dtype is DType.float64 or node.operation not in formulas.FLOAT32_FUNCTIONS


def _never_positive(x: Scalar) -> bool:
    """Whether it is `-abs(y)` or `y - max(y)`, the forms in which exponentials are kept finite."""
    match x:
        case Apply(operation="negative", operands=[Apply(operation="abs")]):
            return True
        case Apply(operation="subtract", operands=[y, Part(reduction=peak)]):
            return peak.reducer in (MAX, MAX_SKIPPING_NAN) and peak.operands == (y,)
    return False


def _kind(dtype: DType) -> int:
    return 0 if dtype.is_float else 1 if dtype.is_signed else 2


class Operations:
    def __init__(self, function: Function, target: Target) -> None:
        self._f, self._target = function, target
        self._bits: dict[tuple[Register, DType], Register] = {}
        """What each widened half was made from. Narrowing it would change a NaN's bits."""

    def apply(self, node: Apply, operands: Sequence[Register]) -> Register:
        f, name, dtype = self._f, node.operation, node.operands[-1].dtype
        x = operands[0]
        if name in _INSTRUCTIONS:
            return f.binary(_INSTRUCTIONS[name][_kind(dtype)], *operands)
        if name in _COMPARISONS:
            return f.compare(_COMPARISONS[name][_kind(dtype)], *operands)
        if name == "fma" and dtype is DType.float32 and not self._target.fuses_multiply_add:
            # Some formulas count on an exact product, which it is in float64.
            wide = (f.cast("fpext", operand, "double") for operand in operands)
            return f.cast("fptrunc", f.intrinsic("fmuladd", *wide), "float")
        if name in _INTRINSICS:
            return f.intrinsic(_INTRINSICS[name], *operands)
        if calls_libm(node):
            return self._lane_by_lane(name + "f" * (dtype is DType.float32), f.widest(*operands))
        if name == "exp" and _never_positive(node.operands[0]):
            return self._formula(formulas.exp_up_to_zero, x, dtype)
        if name in TRANSCENDENTALS:
            return self._formula(formulas.FLOAT32_FUNCTIONS[name], x, dtype)
        match name:
            case "select":
                return f.select(*operands)
            case "maximum" | "minimum" | "fmax" | "fmin":
                return self._extreme(node, *operands)
            case "negative" if dtype.is_float:
                return f.let(f"fneg {x}", x.element, x.lanes)
            case "negative":
                return f.binary("sub", 0, x)
            case "abs" if dtype.is_float:
                return f.intrinsic("fabs", x)
            case "abs":
                return f.intrinsic("smax", x, f.binary("sub", 0, x)) if dtype.is_signed else x
            case "not":
                return f.binary("xor", x, 1 if dtype is DType.bool else -1)
            case "bitcast":
                return f.cast("bitcast", x, element_type(node.dtype))
            case "convert":
                return self.convert(x, dtype, node.dtype)
            case "to_float16" | "to_bfloat16":
                half = DType[name.removeprefix("to_")]
                return self.from_memory(self.to_memory(x, half), half)
        raise NotImplementedError(name)

    def evaluate(self, roots: Sequence[Scalar], given: dict[Expr, Register]) -> list[Register]:
        """Expressions of constants and of the locals that are given."""
        known = dict(given)
        for node in walk(roots):
            if isinstance(node, Const):
                known[node] = literal(node.value, node.dtype)
            elif isinstance(node, Apply):
                known[node] = self.apply(node, [known[x] for x in node.operands])
        return [known[root] for root in roots]

    def convert(self, x: Register, source: DType, target: DType) -> Register:
        element = element_type(target)
        if source.is_float and target.is_float:
            return self._f.cast("fpext" if target.bits > source.bits else "fptrunc", x, element)
        if source.is_float:
            result = Register("", element, x.lanes)
            name = f"llvm.fpto{'s' if target.is_signed else 'u'}i.sat.{result.suffix}.{x.suffix}"
            return self._f.call(name, element, x.lanes, x)
        if target.is_float:
            return self._f.cast("sitofp" if source.is_signed else "uitofp", x, element)
        if element == x.element:
            return x
        extension = "sext" if source.is_signed else "zext"
        return self._f.cast("trunc" if target.bits < source.bits else extension, x, element)

    def from_memory(self, raw: Register, dtype: DType) -> Register:
        if dtype is DType.bool:
            return self._f.compare("icmp ne", raw, 0)
        if not dtype.is_half:
            return raw
        if dtype is DType.float16 and self._target.converts_float16:
            value = self._f.cast("fpext", self._f.cast("bitcast", raw, "half"), "float")
        else:
            decode = formulas.from_float16 if dtype is DType.float16 else formulas.from_bfloat16
            value = self._formula(decode, raw, DType.uint16)
        self._bits[value, dtype] = raw
        return value

    def to_memory(self, value: Register, dtype: DType) -> Register:
        if dtype is DType.bool:
            return self._f.cast("zext", value, "i8")
        if (value, dtype) in self._bits:
            return self._bits[value, dtype]
        if dtype is DType.float16 and self._target.converts_float16:
            return self._f.cast("bitcast", self._f.cast("fptrunc", value, "half"), "i16")
        if dtype.is_half:
            encode = formulas.to_float16 if dtype is DType.float16 else formulas.to_bfloat16
            return self._formula(encode, value, DType.float32)
        return value

    def _formula(self, formula: Callable[..., Scalar], x: Register, dtype: DType) -> Register:
        argument = Local("x", dtype)
        return self.evaluate([formula(argument)], {argument: x})[0]

    def _extreme(self, node: Apply, a: Register, b: Register) -> Register:
        f, dtype = self._f, node.dtype
        is_maximum, skips_nan = "max" in node.operation, node.operation.startswith("f")
        if not dtype.is_float:
            return f.intrinsic("us"[dtype.is_signed] + ("max" if is_maximum else "min"), a, b)
        # One instruction on x86, which gives `a` if either is NaN.
        chosen = f.select(f.compare("fcmp olt" if is_maximum else "fcmp ogt", a, b), b, a)
        if skips_nan and isinstance(node.operands[0], Accumulator):
            return chosen
        tested = a if skips_nan else b
        return f.select(f.compare("fcmp uno", tested, tested), b, chosen)

    def _lane_by_lane(self, name: str, operands: Sequence[Register]) -> Register:
        f, (first, *_) = self._f, operands
        lanes = ([f.extract(x, lane) for x in operands] for lane in range(first.lanes))
        return f.pack([f.call(name, first.element, 1, *arguments) for arguments in lanes])


def memory_type(dtype: DType) -> str:
    return "i8" if dtype is DType.bool else element_type(dtype)
