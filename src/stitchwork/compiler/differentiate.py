"""Reverse-mode differentiation. Gradients are ordinary ops: they fuse and differentiate again."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeAlias

from stitchwork.compiler.origins import as_gradient
from stitchwork.compiler.program import PassGraph
from stitchwork.compiler.pure import gradient_inputs, reached_from
from stitchwork.graph.composite import Composite
from stitchwork.graph.node import Operation, needed_by
from stitchwork.graph.op import InputGradients, Primitive
from stitchwork.graph.tensor import Tensor
from stitchwork.ops.arithmetic import positive
from stitchwork.ops.creation import zeros_like

ControlRule: TypeAlias = Callable[[Operation, Mapping[int, Tensor], Sequence[int]], InputGradients]
"""For a branch or a loop, from some outputs' gradients to those of some inputs, by position."""


def differentiate(
    seeds: Sequence[tuple[Tensor, Tensor]], xs: Sequence[Tensor], through_control: ControlRule
) -> dict[Tensor, Tensor]:
    """Carry the gradients of some tensors back to `xs`. Those that none reaches have no entry."""
    if not xs:
        return {}
    nodes = needed_by((y.node for y, _ in seeds), after=min(x.node.serial for x in xs))
    active = set(xs)
    for node in nodes:
        if not active.isdisjoint(gradient_inputs(node)):
            active.update(y for y in node.outputs if y.dtype.is_inexact)

    grads: dict[Tensor, Tensor] = {}

    def accumulate(contributions: Iterable[tuple[Tensor, Tensor | None]]) -> None:
        for x, grad in contributions:
            if grad is not None and x in active:
                grads[x] = grads[x] + grad if x in grads else grad

    accumulate(seeds)
    reached = reached_from((y for y, _ in seeds), nodes) & active
    for node in reversed(nodes):
        if node.op.communicates:
            # The other ranks send gradients, even if an empty batch has left this one without.
            grads |= {y: zeros_like(y) for y in node.outputs if y in reached and y not in grads}
        if any(y in grads for y in node.outputs) and not active.isdisjoint(node.inputs):
            found = _step_back(node, grads, active, through_control)
            accumulate(zip(node.inputs, found, strict=True))
    return grads


def _step_back(
    node: Operation, grads: dict[Tensor, Tensor], active: set[Tensor], through_control: ControlRule
) -> InputGradients:
    op, result = node.op, node.outputs[0]
    assert isinstance(node.graph, PassGraph)
    node.graph.site = as_gradient(node.site)
    if isinstance(op, Primitive):
        return op.gradient(grads[result], result, *node.inputs)
    if not isinstance(op, Composite):
        seeds = {k: grads[y] for k, y in enumerate(node.outputs) if y in grads}
        return through_control(node, seeds, [k for k, x in enumerate(node.inputs) if x in active])
    if op.gradient_rule is not None:
        return op.gradient_rule(grads[result], result, **op.bind(node.inputs))
    # Go through a second copy of the body. Once both are expanded, their common nodes merge.
    inputs = [positive(x) for x in node.inputs]
    pairs = zip(node.outputs, op.compose(*inputs), strict=True)
    wanted = [copy for copy, x in zip(inputs, node.inputs, strict=True) if x in active]
    found = differentiate(
        [(copy, grads[y]) for y, copy in pairs if y in grads], wanted, through_control
    )
    return [found.get(copy) for copy in inputs]
