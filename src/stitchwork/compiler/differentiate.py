"""Reverse-mode differentiation. Gradients are ordinary ops: they fuse and differentiate again."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from stitchwork.compiler.program import PassGraph
from stitchwork.graph.composite import Composite
from stitchwork.graph.node import Operation, needed_by
from stitchwork.graph.op import InputGradients, Primitive
from stitchwork.graph.tensor import Tensor
from stitchwork.ops.arithmetic import positive, stop_gradient


def differentiate(
    seeds: Sequence[tuple[Tensor, Tensor]], xs: Sequence[Tensor]
) -> dict[Tensor, Tensor]:
    """Carry the gradients of some tensors back to `xs`. Those that none reaches have no entry."""
    if not xs:
        return {}
    nodes = needed_by((y.node for y, _ in seeds), after=min(x.node.serial for x in xs))
    active = set(xs)
    for node in nodes:
        if node.op is not stop_gradient.op and not active.isdisjoint(node.inputs):
            active.update(y for y in node.outputs if y.dtype.is_float)

    grads: dict[Tensor, Tensor] = {}

    def accumulate(contributions: Iterable[tuple[Tensor, Tensor | None]]) -> None:
        for x, grad in contributions:
            if grad is not None and x in active:
                grads[x] = grads[x] + grad if x in grads else grad

    accumulate(seeds)
    for node in reversed(nodes):
        if any(y in grads for y in node.outputs) and not active.isdisjoint(node.inputs):
            accumulate(zip(node.inputs, _step_back(node, grads, active), strict=True))
    return grads


def _step_back(node: Operation, grads: dict[Tensor, Tensor], active: set[Tensor]) -> InputGradients:
    op, result = node.op, node.outputs[0]
    assert isinstance(node.graph, PassGraph)
    node.graph.site = node.site
    if isinstance(op, Primitive):
        return op.gradient(grads[result], result, *node.inputs)
    assert isinstance(op, Composite)
    if op.gradient_rule is not None:
        return op.gradient_rule(grads[result], result, **op.bind(node.inputs))
    # Go through a second copy of the body. Once both are expanded, their common nodes merge.
    inputs = [positive(x) for x in node.inputs]
    pairs = zip(node.outputs, op.compose(*inputs), strict=True)
    wanted = [copy for copy, x in zip(inputs, node.inputs, strict=True) if x in active]
    found = differentiate([(copy, grads[y]) for y, copy in pairs if y in grads], wanted)
    return [found.get(copy) for copy in inputs]
