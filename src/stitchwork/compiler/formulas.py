"""Gives a written-out norm or GELU the code of `layer_norm` and `gelu`. Only rounding changes.

Stitching makes one kernel of either already. What is left is a division for every element and,
in half types, statistics that are rounded on their way.
"""

from __future__ import annotations

from collections.abc import Sequence

from stitchwork.compiler.expand import PrimitiveGraph
from stitchwork.compiler.program import Program
from stitchwork.compiler.simplify import number_in, simplify
from stitchwork.graph.node import Operation
from stitchwork.graph.tensor import Tensor
from stitchwork.loops.dtypes import working_type
from stitchwork.loops.integers import same
from stitchwork.ops.arithmetic import add, divide, multiply, subtract
from stitchwork.ops.casts import Cast, narrowed, widened
from stitchwork.ops.creation import full
from stitchwork.ops.elementwise import Elementwise
from stitchwork.ops.transcendental import erf, rsqrt, sqrt
from stitchwork.ops.views import Reduce, Reshape

_LONGEST_STATISTIC = 64
"""In nodes that a variance needs, and that are newer than the norm's input."""


def refine_formulas(program: Program) -> Program:
    matches = {node for node in program.nodes if _is_norm(node, program) or _is_curve(node)}
    if not matches:
        return program

    def refine(node: Operation, inputs: list[Tensor]) -> Sequence[Tensor] | None:
        if node not in matches:
            return None
        if node.op is erf.op:
            refined = _curve(*inputs[0].node.inputs)
        else:
            x, root = inputs if _is_root(inputs[1]) else inputs[::-1]
            refined = _normalized(x, *root.node.inputs)
        return [narrowed(refined, node.outputs[0].dtype)]

    return program.rewrite(PrimitiveGraph(simplify), refine)


def _is_curve(node: Operation) -> bool:
    """`erf(x / sqrt(2))`, or with a like divisor."""
    if node.op is not erf.op or (quotient := node.inputs[0].node).op is not divide.op:
        return False
    return 1 < (number_in(quotient.inputs[1]) or 0) < 2


def _curve(x: Tensor, divisor: Tensor) -> Tensor:
    number = number_in(divisor)
    assert number is not None
    return erf(widened(x) * (1 / number))


def _is_root(x: Tensor) -> bool:
    return x.node.op is sqrt.op or x.node.op is rsqrt.op


def _is_norm(node: Operation, program: Program) -> bool:
    """`x / sqrt(v)` or `x * rsqrt(v)`, where `v` is a statistic of `x` that serves only here.

    Without an epsilon it is no layer's norm. It gives unit vectors, where 1 should stay exactly 1.
    """
    if node.op is divide.op and node.inputs[1].node.op is sqrt.op:
        x, root = node.inputs
    elif node.op is multiply.op and node.outputs[0].dtype.is_half:
        x, root = sorted(node.inputs, key=_is_root)
        if root.node.op is not rsqrt.op or _is_root(x):
            return False
    else:
        return False
    if not _is_smaller(root, x) or len(program.users[root]) > 1 or not _adds_epsilon(root):
        return False
    return any(isinstance(n.op, Reduce) for n in _since(_uncentred(x), root))


def _adds_epsilon(root: Tensor) -> bool:
    (variance,) = root.node.inputs
    while isinstance(variance.node.op, Reshape):
        (variance,) = variance.node.inputs
    return variance.node.op is add.op and any(_long_axes(x) == 0 for x in variance.node.inputs)


def _long_axes(x: Tensor) -> int:
    return sum(not same(extent, 1) for extent in x.extents)


def _is_smaller(statistic: Tensor, x: Tensor) -> bool:
    return _long_axes(statistic) < _long_axes(x)


def _uncentred(x: Tensor) -> Tensor:
    is_centred = x.node.op is subtract.op and _is_smaller(x.node.inputs[1], x)
    return x.node.inputs[0] if is_centred else x


def _since(source: Tensor, *ys: Tensor) -> list[Operation]:
    """The nodes on the way from `source` to the `ys`, or none if the way is long."""
    needed, pending = set[Operation](), list(ys)
    while pending:
        node = pending.pop().node
        if node.serial > source.node.serial and node not in needed:
            needed.add(node)
            pending += node.inputs
        if len(needed) > _LONGEST_STATISTIC:
            return []
    reached, nodes = {source}, []
    for node in sorted(needed, key=lambda node: node.serial):
        if not reached.isdisjoint(node.inputs):
            reached.update(node.outputs)
            nodes.append(node)
    return nodes


def _normalized(x: Tensor, variance: Tensor) -> Tensor:
    """`x * rsqrt(variance)`, with everything since the norm's input in the working type."""
    redone: dict[Tensor, Tensor] = {}

    def wide(t: Tensor) -> Tensor:
        if (number := number_in(t)) is not None:
            return full(t.graph, (), number, working_type(t.dtype))
        return redone[t] if t in redone else widened(t)

    for node in _since(_uncentred(x), x, variance):
        op, y = node.op, node.outputs[0]
        if isinstance(op, Cast) and not op.must_round:
            redone[y] = wide(node.inputs[0])
        elif isinstance(op, Elementwise | Reduce | Reshape):
            redone[y] = op(*map(wide, node.inputs))
    return wide(x) * rsqrt(wide(variance))
