"""The first pass: give every tensor its type, make variables pure values, and differentiate."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence

from stitchwork.compiler.differentiate import differentiate
from stitchwork.compiler.program import Feed, PassGraph, Program
from stitchwork.graph.node import Operation, needed_by
from stitchwork.graph.sources import Assign, Read
from stitchwork.graph.tensor import Tensor, Variable
from stitchwork.ops.arithmetic import add, positive, stop_gradient
from stitchwork.ops.creation import zeros_like
from stitchwork.ops.gradients import Gradients
from stitchwork.ops.views import Broadcast


def specialize(
    feeds: Mapping[Tensor, Feed], results: Sequence[Tensor], updates: Sequence[Operation]
) -> Program:
    graph = PassGraph()
    # Every value that a tensor has had so far. Only a variable has more than one.
    values: dict[Tensor, list[Tensor]] = {}

    for node in needed_by([*(tensor.node for tensor in results), *updates]):
        graph.site = node.site
        inputs = [values[tensor][-1] for tensor in node.inputs]
        outputs: Sequence[Tensor]
        if isinstance(node.op, Read):
            outputs = [positive(inputs[0])]
        else:
            op = feeds.get(node.outputs[0], node.op) if node.outputs else node.op
            outputs = graph._add(op, *inputs).outputs
        if isinstance(node.op, Assign):
            values[node.inputs[0]].append(stop_gradient(inputs[1]))
        elif isinstance(node.op, Gradients):
            outputs = _gradients(inputs[0], inputs[1], [values[x] for x in node.inputs[2:]])
        for old, new in zip(node.outputs, outputs, strict=True):
            new.name, values[old] = old.name, [new]

    assigned = (x for x, history in values.items() if isinstance(x, Variable) and len(history) > 1)
    return Program(
        tuple(values[tensor][-1] for tensor in results), {x._cell: values[x][-1] for x in assigned}
    )


def _gradients(y: Tensor, seed: Tensor, histories: list[list[Tensor]]) -> list[Tensor]:
    """A variable's gradient adds up those of all the values of it that `y` has read."""
    found = differentiate([(y, Broadcast(y.extents)(seed))], [x for h in histories for x in h])
    parts = [
        [found[x] for x in history if x in found] or [zeros_like(history[0])]
        for history in histories
    ]
    # Each result is a node of its own, so that a later gradient can tell them apart.
    return [positive(functools.reduce(add, terms)) for terms in parts]
