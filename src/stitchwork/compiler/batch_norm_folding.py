"""Moves a batch norm's scale into the weights before it, when neither changes in a run."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from stitchwork.compiler.constant_folding import invariant_tensors
from stitchwork.compiler.program import PassGraph, Program
from stitchwork.graph.composite import Composite
from stitchwork.graph.node import Operation
from stitchwork.graph.tensor import Tensor
from stitchwork.ops.arguments import as_axis, replaced
from stitchwork.ops.casts import narrowed, widened
from stitchwork.ops.convolution_layers import conv2d
from stitchwork.ops.transcendental import rsqrt
from stitchwork.ops.views import Reshape
from stitchwork.ops.windows import permutation_to


def fold_batch_norms(program: Program) -> Program:
    if not any(node.op.name == "batch_norm" for node in program.nodes):
        return program
    invariant = invariant_tensors(program)

    def fold(node: Operation, inputs: list[Tensor]) -> Sequence[Tensor] | None:
        if node.op.name != "batch_norm":
            return None
        x, *statistics = node.inputs
        if len(program.users[x]) > 1 or not invariant.issuperset([*statistics, *x.node.inputs[1:]]):
            return None
        norm, product = _arguments(node, inputs), inputs[0].node
        channels = as_axis(norm["axis"], len(x.extents))
        if product.op.name == "conv2d":
            conv = _arguments(product, product.inputs)
            if channels == permutation_to("NHWC", conv["layout"]).order[-1]:
                filters = permutation_to("OHWI", conv["weights_layout"]).order[0]
                conv["weights"], conv["bias"] = _scaled(
                    conv["weights"], filters, conv["bias"], norm
                )
                return [conv2d(**conv)]
        elif product.op.name == "matmul" and channels == len(x.extents) - 1:
            a, b = product.inputs
            if len(b.extents) == 2:
                weights, bias = _scaled(b, 1, None, norm)
                return [a @ weights + bias]
        return None

    return program.rewrite(PassGraph(), fold)


def _arguments(node: Operation, inputs: Sequence[Tensor]) -> dict[str, Any]:
    assert isinstance(node.op, Composite)
    return node.op.bind(inputs)


def _scaled(
    weights: Tensor, axis: int, bias: Tensor | None, norm: dict[str, Any]
) -> tuple[Tensor, Tensor]:
    """The weights and bias that give the normalized result. `axis` counts the outputs."""
    scale = rsqrt(widened(norm["variance"]) + norm["epsilon"])
    if norm["gamma"] is not None:
        scale *= widened(norm["gamma"])
    shift = ((0 if bias is None else widened(bias)) - widened(norm["mean"])) * scale
    if norm["beta"] is not None:
        shift += widened(norm["beta"])
    lined_up = Reshape(replaced((1,) * len(weights.extents), axis, weights.extents[axis]))
    scaled = widened(weights) * lined_up(scale)
    return narrowed(scaled, weights.dtype), narrowed(shift, weights.dtype)
