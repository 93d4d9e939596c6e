"""Random values. Each node has a stream of its own, so every run draws anew."""

from __future__ import annotations

from typing import Any

import numpy as np

import stitchwork as sw
from stitchwork.graph.tensor import Tensor
from stitchwork.onnx.operators.elementwise import widened
from stitchwork.onnx.sizes import as_type, extent, is_exactly, number, together
from stitchwork.onnx.translators import Node, translates
from stitchwork.onnx.types import code_of, dtype_of


def _stream(graph: sw.Graph, seed: float | None) -> sw.RandomStream:
    return sw.RandomStream(graph, None if seed is None else int(np.float64(seed).view(np.uint64)))


@translates("RandomUniform")
def uniform(
    *,
    shape: Any,
    dtype: int = 1,
    low: float = 0.0,
    high: float = 1.0,
    seed: float | None = None,
    node: Node,
) -> Tensor:
    return as_type(low + (high - low) * _stream(node.graph, seed).uniform(shape), dtype_of(dtype))


@translates("RandomNormal")
def normal(
    *,
    shape: Any,
    dtype: int = 1,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
    node: Node,
) -> Tensor:
    return as_type(mean + scale * _stream(node.graph, seed).normal(shape), dtype_of(dtype))


def _like(x: Tensor, dtype: int | None) -> dict[str, Any]:
    return {"shape": together(sw.shape(x)), "dtype": dtype or code_of(x.dtype)}


@translates("RandomUniformLike")
def uniform_like(x: Tensor, *, dtype: int | None = None, node: Node, **attributes: Any) -> Tensor:
    return uniform(**_like(x, dtype), node=node, **attributes)


@translates("RandomNormalLike")
def normal_like(x: Tensor, *, dtype: int | None = None, node: Node, **attributes: Any) -> Tensor:
    return normal(**_like(x, dtype), node=node, **attributes)


@translates("Bernoulli")
def bernoulli(
    x: Tensor, *, dtype: int | None = None, seed: float | None = None, node: Node
) -> Tensor:
    is_one = as_type(uniform_like(x, dtype=1, seed=seed, node=node), widened(x).dtype) < widened(x)
    return as_type(is_one, dtype_of(dtype) if dtype else x.dtype)


@translates("Multinomial")
def multinomial(
    logits: Tensor, *, dtype: int = 6, sample_size: int = 1, seed: float | None = None
) -> Tensor:
    totals = sw.cumulative_sum(sw.softmax(widened(logits)), axis=1)
    draws = _stream(logits.graph, seed).uniform([extent(logits, 0), sample_size, 1])
    targets = as_type(draws, totals.dtype) * totals[:, None, -1:]
    return sw.sum(totals[:, None, :-1] <= targets, axis=-1, dtype=dtype_of(dtype))


@translates("Dropout", since=7)
def dropout(
    x: Tensor,
    ratio: Any = None,
    training: Tensor | None = None,
    *,
    seed: int | None = None,
    node: Node,
) -> tuple[Tensor, Tensor]:
    if training is None or is_exactly(is_training := number(training), 0):
        return x, sw.full_like(x, True, dtype=sw.bool)
    rate = x.graph.constant(0.5) if ratio is None else as_type(sw.reshape(ratio, ()), sw.float32)
    rate = sw.where(is_training, rate, 0) if isinstance(is_training, Tensor) else rate
    is_kept = uniform_like(x, dtype=1, seed=seed, node=node) >= rate
    return sw.where(is_kept, x * as_type(1 / (1 - rate), x.dtype), 0), is_kept
