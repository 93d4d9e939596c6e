"""Runs a float32 program's products in a half type, and stores what lies between them in it.

Kernels compute half types in float32 anyway, so other ops stay as they are, and the pass only
rounds *activations* that will lie in memory. Those come of one product by ops that keep its
magnitude, and lead to another. Squares, sums, exponentials and masked scores are not among them,
nor is what leads to an op that would magnify its rounding, such as a logarithm.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import permutations
from types import UnionType

import numpy as np

from stitchwork.compiler.expand import PrimitiveGraph
from stitchwork.compiler.program import Program
from stitchwork.graph.node import Operation
from stitchwork.graph.op import Op
from stitchwork.graph.sources import Stored, constant_values
from stitchwork.graph.tensor import Tensor
from stitchwork.loops.dtypes import DType
from stitchwork.loops.scalars import Const
from stitchwork.ops.activations import relu
from stitchwork.ops.arithmetic import add, divide, divide_no_nan, multiply
from stitchwork.ops.attention import Attention, AttentionGradient
from stitchwork.ops.casts import Cast, widened
from stitchwork.ops.convolution import Convolving
from stitchwork.ops.creation import Full
from stitchwork.ops.elementwise import Elementwise
from stitchwork.ops.gather import Gather
from stitchwork.ops.grid_sampling import SampleGrid
from stitchwork.ops.matmul import MatMul
from stitchwork.ops.quantization import Dequantize, Lookup
from stitchwork.ops.reductions import Extreme
from stitchwork.ops.resize import Pixel, Resample
from stitchwork.ops.slicing import Concat, Slice, Spread
from stitchwork.ops.sweeps import Sweep
from stitchwork.ops.transcendental import erf, exp, expm1, sigmoid, tanh
from stitchwork.ops.views import Broadcast, Permute, Reshape, Sum
from stitchwork.ops.windows import Unfold

_MODEST = 2.0**13
"""A constant this large is taken for a mask, as BERT's -10000 is."""
_MODEST_GAIN = 16
"""A factor below it keeps an activation's magnitude."""
_FAINTEST = 2.0**-14
"""A smaller number is taken for an epsilon, which float16 would lose."""
_SHALLOWEST = 8
"""A matmul over fewer terms gains nothing. Such ones transform coordinates or make angles."""

_WHOLE_VIEWS = Reshape | Permute | Broadcast | Unfold
_VIEWS = _WHOLE_VIEWS | Slice
_KEEP_MAGNITUDE = Concat | Spread | Gather | Extreme | Resample
_KEEPING_FUNCTIONS = {"positive", "stop_gradient", "negative", "abs", "add", "subtract", "multiply"}
_KEEPING_FUNCTIONS |= {"where", "maximum", "minimum", "fmax", "fmin", "relu"}
_BOUNDED = (tanh.op, sigmoid.op, erf.op)
_INTEGRAL = {"floor", "ceil", "trunc", "round_to_even"}
_MAGNIFYING = _INTEGRAL | {"floor_divide", "remainder", "fmod", "sin", "cos", "tan", "reciprocal"}
_MAGNIFYING |= {"rsqrt", "log", "log2", "log10", "log1p", "asin", "acos", "acosh", "atanh"}
"""They have steps, periods or poles."""


def in_precision(program: Program, half: DType) -> Program:
    """Feeds, results and variables keep their types, and so does a loop's state."""
    if half is DType.float32 or not any(map(_factors, program.nodes)):
        return program
    roles, casts = _Roles(program), _Casts(half)
    graph = PrimitiveGraph()

    def convert(node: Operation, inputs: list[Tensor]) -> Sequence[Tensor] | None:
        op, y = node.op, node.outputs[0]
        if taken := roles.half_operands(node):
            operands = (casts.narrowed(x) if k in taken else x for k, x in enumerate(inputs))
            op = replace(op, dtype=half) if isinstance(op, Sweep) else op
            return [casts.widened(result) for result in graph._add(op, *operands).outputs]
        if y not in roles.activations:
            return None
        new = op(*(map(casts.narrowed, inputs) if node in roles.half_sums else inputs))
        # The cast has every reader see one value, even one that computes it again.
        return [casts.widened(Cast(half)(new) if _lies_in_memory(y, program) else new)]

    return program.rewrite(graph, convert)


def _factors(node: Operation) -> Sequence[int]:
    """If it is a float32 product, the positions of the operands that take the half type."""
    op = node.op
    if not node.inputs or node.inputs[0].dtype is not DType.float32:
        return ()
    if isinstance(op, MatMul):
        depth = node.inputs[0].extents[-1]
        return () if isinstance(depth, int) and depth < _SHALLOWEST else range(2)
    if isinstance(op, Sweep):
        return range(len(op.cell.stages))
    counts = {Convolving: 2, Attention: 3, AttentionGradient: 5}
    return range(next((count for kind, count in counts.items() if isinstance(op, kind)), 0))


def _viewed(x: Tensor, views: UnionType = _VIEWS) -> Tensor:
    while isinstance(x.node.op, views):
        (x,) = x.node.inputs
    return x


def _upstream(program: Program, ys: Iterable[Tensor], passes: Callable[[Op], bool]) -> set[Tensor]:
    """The `ys`, and what they are made from by ops that pass."""
    found = set(ys)
    for node in reversed(program.nodes):
        if passes(node.op) and not found.isdisjoint(node.outputs):
            found.update(node.inputs)
    return found


def _is_function(op: Op, names: set[str]) -> bool:
    return isinstance(op, Elementwise) and op.name in names


def _makes_integers(op: Op) -> bool:
    return isinstance(op, Cast) and op.dtype.is_integer


def _integer_work(program: Program) -> set[Tensor]:
    """Floats that become integers with no more arithmetic."""
    casts = (node.inputs[0] for node in program.nodes if _makes_integers(node.op))
    return _upstream(
        program, casts, lambda op: isinstance(op, _VIEWS) or _is_function(op, _INTEGRAL)
    )


def _magnified(node: Operation) -> Sequence[Tensor]:
    """The operands whose rounding it can turn into a large error."""
    op = node.op
    if op in (divide.op, divide_no_nan.op) or isinstance(op, SampleGrid):
        return node.inputs[1:]
    magnifies = _is_function(op, _MAGNIFYING) or _makes_integers(op) or isinstance(op, Pixel)
    return node.inputs if magnifies else ()


def _delicate(program: Program) -> set[Tensor]:
    """What must not be rounded, even between two products."""

    def is_pointwise(op: Op) -> bool:
        return isinstance(op, Elementwise | _VIEWS)

    def hands_on_errors(op: Op) -> bool:
        """A half type will do for a logit, but not for `1 - sigmoid(logit)`."""
        takes_logits = op in (*_BOUNDED, exp.op, expm1.op)
        return (is_pointwise(op) or isinstance(op, Concat)) and not takes_logits

    # An update would be lost in the rounding of its variable.
    updates = _upstream(program, program.assigns.values(), is_pointwise)
    magnified = (x for node in program.nodes for x in _magnified(node))
    return updates | _upstream(program, magnified, hands_on_errors)


class _Roles:
    """Finds the products and the activations."""

    def __init__(self, program: Program) -> None:
        self.activations: set[Tensor] = set()
        self.half_sums: set[Operation] = set()
        """Those that add a bias or a residual, which libraries do only in the product's type."""
        exact = _integer_work(program)
        self._products = {n for n in program.nodes if _factors(n) and exact.isdisjoint(n.outputs)}
        self._multiplied = {
            _viewed(node.inputs[k], _WHOLE_VIEWS) for node in self._products for k in _factors(node)
        }
        self._gates: set[Tensor] = set()
        """Activations that are small however large a product is."""
        self._totals: set[Tensor] = set()
        """Products, with any bias and residual."""
        self._weights: set[Tensor] = set()
        """What comes of numbers, constants and variables alone."""
        self._peaks: dict[Tensor, float] = {}

        candidates = _upstream(program, self._multiplied, lambda op: True) - _delicate(program)
        downstream: set[Tensor] = set()
        for node in program.nodes:
            y, is_fixed = node.outputs[0], isinstance(node.op, Stored | Full)
            if node in self._products:
                downstream.update(node.outputs)
                self.activations.update(node.outputs)
                self._totals.add(y)
            elif not downstream.isdisjoint(node.inputs):
                downstream.update(node.outputs)
                is_candidate = y in candidates or isinstance(node.op, _VIEWS)
                if y.dtype is DType.float32 and is_candidate and self._gives_activation(node):
                    self.activations.add(y)
                    if self._gives_gate(node):
                        self._gates.add(y)
            elif is_fixed or (node.inputs and self._weights.issuperset(node.inputs)):
                self._weights.update(node.outputs)

    def half_operands(self, node: Operation) -> Sequence[int]:
        factors = _factors(node) if node in self._products else ()
        if not (factors and isinstance(node.op, Sweep)):
            return factors
        sequences = node.op.split(range(len(node.inputs)))[2].values()
        return [*factors, *(k for k in sequences if node.inputs[k] in self.activations)]

    def _gives_activation(self, node: Operation) -> bool:
        op, y = node.op, node.outputs[0]
        floats = [x for x in node.inputs if x.dtype.is_float]
        if op is add.op and any(self._extends_total(*pair) for pair in permutations(floats)):
            self.half_sums.add(node)
            self._totals.add(y)
            return True
        if isinstance(op, Elementwise):
            # Behind a norm, a ReLU's gradient can read the copy that a product gets.
            if op in _BOUNDED or (op is relu.op and y in self._multiplied):
                return True
            if op.name not in _KEEPING_FUNCTIONS or any(map(_is_epsilon, floats)):
                return False
            # Two large factors can pass float16's range on their way to a norm.
            if op is multiply.op and not (
                y in self._multiplied or any(map(self._is_small, floats))
            ):
                return False
        elif not isinstance(op, _VIEWS | _KEEP_MAGNITUDE):
            return False
        others = [x for x in floats if x not in self.activations]
        return len(others) < len(floats) and all(map(self._is_modest_weight, others))

    def _gives_gate(self, node: Operation) -> bool:
        floats = [x for x in node.inputs if x.dtype.is_float]
        has_ceiling = any(
            isinstance(x.node.op, Full) and 0 < _peak(x) < _MODEST_GAIN for x in floats
        )
        is_clipped = has_ceiling and _is_function(node.op, {"minimum", "where"})
        return node.op in _BOUNDED or is_clipped or all(map(self._is_small, floats))

    def _is_small(self, x: Tensor) -> bool:
        return x in self._gates or self._is_modest_weight(x, _MODEST_GAIN)

    def _extends_total(self, total: Tensor, addend: Tensor) -> bool:
        if _viewed(total) not in self._totals or isinstance(addend.node.op, Full):
            return False
        is_rounded = addend in self.activations or _viewed(addend, _WHOLE_VIEWS) in self._multiplied
        return is_rounded or self._is_modest_weight(addend)

    def _is_modest_weight(self, x: Tensor, limit: float = _MODEST) -> bool:
        return x in self._weights and self._peak_behind(x) < limit

    def _peak_behind(self, weight: Tensor) -> float:
        """Among what it is made from. Only on demand, since the products' weights are large."""
        peaks, pending = self._peaks, [weight]
        while pending:
            inputs = (x := pending.pop()).node.inputs
            if unknown := [t for t in inputs if t not in peaks]:
                pending += [x, *unknown]
            elif x not in peaks:
                peaks[x] = max(peaks[t] for t in inputs) if inputs else _peak(x)
        return peaks[weight]


def _is_epsilon(x: Tensor) -> bool:
    return isinstance(x.node.op, Full) and 0 < _peak(x) < _FAINTEST


def _peak(x: Tensor) -> float:
    """Of a number or a stored value. A variable is trusted if it is a vector, as a bias is."""
    if isinstance(op := x.node.op, Full):
        return abs(op.value.value) if isinstance(op.value, Const) else math.inf
    if (values := constant_values(x)) is None:
        return 1 if len(x.extents) < 2 else math.inf
    return float(np.nanmax(np.abs(values.astype(np.float32)), initial=0))


def _lies_in_memory(y: Tensor, program: Program) -> bool:
    """It does not if it is a view, or if one op reads it once, and so computes it in place."""
    if isinstance(y.node.op, _VIEWS):
        return False
    user, *others = program.users[y]
    while not others and user is not None and isinstance(user.op, Reshape | Permute):
        user, *others = program.users[user.outputs[0]]
    return bool(others) or not (user is None or isinstance(user.op, Elementwise | Sum))


class _Casts:
    """Between float32 and the half type. It never rounds what has been rounded."""

    def __init__(self, half: DType) -> None:
        self._half = half
        self._narrow: dict[Tensor, Tensor] = {}

    def widened(self, x: Tensor) -> Tensor:
        if x.dtype is self._half:
            self._narrow[widened(x)] = x
        return widened(x)

    def narrowed(self, x: Tensor) -> Tensor:
        """It rounds ahead of any views, so that they stay free, and keeps codes as codes."""
        views: list[Op] = []
        while x not in self._narrow and isinstance(x.node.op, _VIEWS):
            views.append(x.node.op)
            (x,) = x.node.inputs
        x = self._narrow[x] if x in self._narrow else self._rounded(x)
        for view in reversed(views):
            x = view(x)
        return x

    def _rounded(self, x: Tensor) -> Tensor:
        op, inputs = x.node.op, x.node.inputs
        if isinstance(op, Dequantize):
            return replace(op, dtype=self._half)(*inputs)
        if isinstance(op, Lookup):
            return op(inputs[0], self.narrowed(inputs[1]))
        return Cast(self._half)(x)
