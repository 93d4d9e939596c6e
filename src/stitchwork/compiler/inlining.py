"""The cost rule: which tensors get memory, and which are computed wherever they are read."""

from __future__ import annotations

import functools
import math
import operator
from dataclasses import dataclass, field
from itertools import accumulate

from stitchwork.compiler.backend import Claimed
from stitchwork.compiler.nested import Nested
from stitchwork.compiler.program import Program
from stitchwork.graph.node import Operation
from stitchwork.graph.op import Primitive
from stitchwork.graph.tensor import Tensor
from stitchwork.loops.dtypes import DType, working_type
from stitchwork.loops.integers import hint
from stitchwork.loops.scalars import Local, work_in
from stitchwork.ops.casts import Cast
from stitchwork.ops.elementwise import Elementwise
from stitchwork.ops.quantization import Decode
from stitchwork.ops.views import Copy, Reshape

_CHEAP_WORK = 6
"""Arithmetic per element that is worth repeating to save a trip through memory."""
_MOST_REPEATS = 4
_MOST_OPS = 48
"""Bounds the size of an expression, and with it the depth of lowering's recursion."""
_MOST_TAPS = 8
"""Interpolating along three axes at once. Ops that interpolate multiply their operands' work."""
_MOST_SHUFFLES = 3
"""Each reshape that merges axes can nest an index's divisions deeper, at a cost that multiplies."""


@dataclass(frozen=True)
class _Cost:
    """Of computing one element of a tensor."""

    ops: int = 0
    work: int = 0
    sources: frozenset[Tensor] = field(default_factory=frozenset)
    """The tensors in memory that it reads."""
    follows: Tensor | None = None
    """The claimed result whose epilogue it could be."""
    shuffles: int = 0
    taps: int = 1


def is_transparent(node: Operation) -> bool:
    """Whether reading the result costs no more than reading the operand."""
    op = node.op
    if isinstance(op, Cast):
        return op.dtype is working_type(node.inputs[0].dtype)
    if isinstance(op, Decode):
        return op.saves_memory
    return isinstance(op, Primitive) and op.is_view


def choose_stored(program: Program, optimize: bool) -> set[Tensor]:
    """The computed tensors that get a buffer whoever reads them."""
    uses, wanted_in_memory = _count_uses(program)
    stored: set[Tensor] = set()
    costs: dict[Tensor, _Cost] = {}

    def store(x: Tensor, follows: Tensor | None = None) -> None:
        stored.add(x)
        costs[x] = _Cost(sources=frozenset([x]), follows=follows)

    for node in program.nodes:
        op, y = node.op, node.outputs[0]
        if not isinstance(op, Primitive) or len(node.outputs) > 1:
            costs.update({x: _Cost(sources=frozenset([x])) for x in node.outputs})
            continue
        if isinstance(op, Claimed):
            store(y, follows=y if uses[y] <= 1 else None)
            continue
        # Where two epilogues meet, the earlier one ends, so that each op absorbs its own part.
        chains = [(f.node.serial, x) for x in node.inputs if (f := costs[x].follows) is not None]
        for serial, x in chains:
            if serial < max(serial for serial, _ in chains) and costs[x].work:
                store(x)
        for x in node.inputs:
            if op.fan_in * costs[x].taps > _MOST_TAPS:
                store(x)
        cost = costs[y] = _cost_of(node, [costs[x] for x in dict.fromkeys(node.inputs)])
        is_unwieldy = cost.ops > _MOST_OPS or cost.shuffles > _MOST_SHUFFLES
        if is_unwieldy or op.inner_shape(*(x.extents for x in node.inputs)) is not None:
            store(y)
        elif node.inputs and not is_transparent(node):
            is_repeated = uses[y] > 1 and (y in wanted_in_memory or not _is_cheap(y, cost, uses[y]))
            # As an epilogue it is free, and its parts are then views. Otherwise each is a copy.
            is_split = cost.follows is not None and y in wanted_in_memory and _is_split(y, program)
            if is_repeated or is_split or isinstance(op, Copy) or not optimize:
                store(y)
    return stored


def _is_split(x: Tensor, program: Program) -> bool:
    user, *others = program.users[x]
    while not others and user is not None and is_transparent(user):
        user, *others = program.users[user.outputs[0]]
    return bool(others)


def _size(x: Tensor) -> int:
    return math.prod(map(hint, x.extents))


def _count_uses(program: Program) -> tuple[dict[Tensor, float], set[Tensor]]:
    """How often each element of a tensor is read, and which tensors some user needs in memory."""
    uses: dict[Tensor, float] = {}
    wanted_in_memory: set[Tensor] = set()
    for x in (x for node in reversed(program.nodes) for x in node.outputs):
        uses[x] = 0
        for user in program.users[x]:
            if user is None or isinstance(user.op, Claimed | Nested):
                uses[x] += 1
                wanted_in_memory.add(x)
                continue
            assert isinstance(user.op, Primitive)
            (y,) = user.outputs
            repeats = 1 if user.op.reads_once else _size(y) / max(_size(x), 1)
            uses[x] += repeats * uses[y] if is_transparent(user) else repeats
            if is_transparent(user) and y in wanted_in_memory:
                wanted_in_memory.add(x)
    return uses, wanted_in_memory


def _cost_of(node: Operation, operands: list[_Cost]) -> _Cost:
    own_work = 0 if is_transparent(node) or not node.inputs else 1
    if isinstance(node.op, Elementwise):
        own_work = _elementwise_work(node.op, *(x.dtype for x in node.inputs))
    followed = [
        cost.follows
        for cost in operands
        if cost.follows is not None and _size(cost.follows) == _size(node.outputs[0])
    ]
    assert isinstance(node.op, Primitive)
    return _Cost(
        1 + node.op.fan_in * sum(cost.ops for cost in operands),
        own_work + sum(cost.work for cost in operands),
        frozenset().union(*(cost.sources for cost in operands)),
        max(followed, key=lambda x: x.node.serial, default=None),
        _regroups(node) + max((cost.shuffles for cost in operands), default=0),
        node.op.fan_in * max((cost.taps for cost in operands), default=1),
    )


def _regroups(node: Operation) -> bool:
    """Whether it is a reshape that merges axes, so that its operand's index needs a division."""
    if not isinstance(node.op, Reshape):
        return False
    before, after = (
        {1, *accumulate(map(hint, x.extents), operator.mul)} for x in (*node.inputs, *node.outputs)
    )
    return not before <= after


@functools.cache
def _elementwise_work(op: Elementwise, *dtypes: DType) -> int:
    return work_in(op.function(*(Local(f"x{k}", working_type(t)) for k, t in enumerate(dtypes))))


def _is_cheap(x: Tensor, cost: _Cost, uses: float) -> bool:
    """Whether computing `x` for every use beats writing it once and reading it back."""
    if cost.work > _CHEAP_WORK or cost.follows is not None:
        return False
    if not cost.sources or _size(x) == 1:
        return True
    read = sum(min(_size(source), _size(x)) * source.dtype.itemsize for source in cost.sources)
    written = _size(x) * x.dtype.itemsize
    return uses <= _MOST_REPEATS and uses * read <= read + (1 + uses) * written
