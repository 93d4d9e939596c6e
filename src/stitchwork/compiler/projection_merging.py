"""Computes attention's query, key and value in one product, where they project the same rows.

The prologue joins the weights, and attention reads its share of the result in place.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from stitchwork.compiler.constant_folding import invariant_tensors
from stitchwork.compiler.expand import PrimitiveGraph
from stitchwork.compiler.origins import joint_origin
from stitchwork.compiler.program import Program
from stitchwork.compiler.quantized_products import is_decoded
from stitchwork.compiler.simplify import same_shape, simplify
from stitchwork.graph.node import Operation
from stitchwork.graph.tensor import Tensor
from stitchwork.ops.arithmetic import add
from stitchwork.ops.attention import Attention
from stitchwork.ops.matmul import MatMul
from stitchwork.ops.slicing import concat, narrow
from stitchwork.ops.views import Permute, Reshape


class _Projection(NamedTuple):
    """Views of `rows @ weights + bias`."""

    rows: Tensor
    weights: Tensor
    bias: Tensor | None
    path: list[Tensor]
    """From the product to what attention reads."""


def merge_projections(program: Program) -> Program:
    attentions = [node for node in program.nodes if isinstance(node.op, Attention)]
    invariant = invariant_tensors(program) if attentions else set()

    def is_mergeable(projection: _Projection) -> bool:
        rows, weights, bias, path = projection
        is_fixed = weights in invariant and (bias is None or bias in invariant)
        is_private = all(len(program.users[x]) == 1 for x in path)
        return is_fixed and is_private and rows not in invariant and not is_decoded(weights)

    def siblings(node: Operation) -> list[int]:
        groups: dict[tuple[Tensor, bool], list[int]] = {}
        for position, found in enumerate(map(_projection, node.inputs[:3])):
            if found and is_mergeable(found) and node.inputs.count(found.path[-1]) == 1:
                groups.setdefault((found.rows, found.bias is None), []).append(position)
        return next((group for group in groups.values() if len(group) > 1), [])

    chosen = {node: positions for node in attentions if (positions := siblings(node))}
    graph = PrimitiveGraph(simplify)

    def merge(node: Operation, inputs: list[Tensor]) -> Sequence[Tensor] | None:
        if node not in chosen:
            return None
        projections = [found for k in chosen[node] if (found := _projection(inputs[k]))]
        merged = dict(zip(chosen[node], _merged(graph, projections), strict=True))
        graph.site = node.site
        return [node.op(*(merged.get(k, x) for k, x in enumerate(inputs)))]

    return program.rewrite(graph, merge) if chosen else program


def _projection(x: Tensor) -> _Projection | None:
    path, bias = [x], None
    while isinstance(x.node.op, Reshape | Permute):
        path.insert(0, x := x.node.inputs[0])
    if x.node.op is add.op:
        bias, x = sorted(x.node.inputs, key=lambda t: len(t.extents))
        path.insert(0, x)
        if isinstance(x.node.op, Reshape):
            path.insert(0, x.node.inputs[0])
    product = path[0]
    if not isinstance(product.node.op, MatMul) or len(product.extents) != 2:
        return None
    if bias is not None and not all(same_shape(t.extents[-1:], bias.extents) for t in (x, product)):
        return None
    rows, weights = product.node.inputs
    return _Projection(rows, weights, bias, path)


def _merged(graph: PrimitiveGraph, projections: Sequence[_Projection]) -> list[Tensor]:
    graph.site = joint_origin([p.path[0].node for p in projections])
    whole = MatMul()(projections[0].rows, concat([p.weights for p in projections], axis=1))
    if biases := [p.bias for p in projections if p.bias is not None]:
        sums = [x.node for p in projections for x in p.path if x.node.op is add.op]
        graph.site = joint_origin(sums)
        whole += concat(biases)
    widths = [p.weights.extents[1] for p in projections]
    parts = []
    for p, start, width in zip(projections, accumulate(widths, initial=0), widths, strict=False):
        graph.site = p.path[0].node.site
        part = narrow(whole, 1, start, width)
        for view in (x.node for x in p.path if isinstance(x.node.op, Reshape | Permute)):
            graph.site = view.site
            part = view.op(part)
        parts.append(part)
    return parts
