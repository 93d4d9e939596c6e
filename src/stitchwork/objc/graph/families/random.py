"""Random tensors and dropout."""

from __future__ import annotations

from functools import partial
from typing import Any

import stitchwork as sw
from stitchwork.objc.bridge.data_types import as_dtype
from stitchwork.objc.bridge.objects import expect
from stitchwork.objc.graph.constants import (
    MPSGraphRandomDistributionNormal,
    MPSGraphRandomDistributionTruncatedNormal,
    MPSGraphRandomDistributionUniform,
)
from stitchwork.objc.graph.descriptors import MPSGraphRandomOpDescriptor
from stitchwork.objc.graph.operands import required
from stitchwork.objc.graph.recording import graph, op, ops

_UNIFORM = MPSGraphRandomOpDescriptor.new()


def _draw(d: Any) -> tuple[str, dict[str, Any]]:
    """The kind of draw that a descriptor asks for, and its arguments."""
    dtype = as_dtype(expect(d, MPSGraphRandomOpDescriptor, "the descriptor").dataType())
    bounds = {"low": d.min(), "high": d.max(), "dtype": dtype}
    if d.distribution() == MPSGraphRandomDistributionUniform:
        if "int" in dtype.name:
            return "integers", bounds | {"low": d.minInteger(), "high": d.maxInteger() + 1}
        return "uniform", bounds
    normal = {"mean": d.mean(), "std": d.standardDeviation(), "method": d.samplingMethod()}
    if d.distribution() == MPSGraphRandomDistributionNormal:
        return "normal", normal | {"dtype": dtype}
    if d.distribution() == MPSGraphRandomDistributionTruncatedNormal:
        return "normal", normal | bounds
    raise sw.GraphError(f"{d.distribution()!r} is not an MPSGraphRandomDistribution")


@op(
    *(
        f"{start}{source}"
        for start in (
            "randomTensorWithShape[Tensor]:descriptor:",
            "randomUniformTensorWithShape[Tensor]:",
        )
        for source in ("", "seed:", "stateTensor:")
    ),
    by_keyword=True,
)
def random(shape: Any, descriptor: Any = _UNIFORM, seed: Any = None, state: Any = None) -> Any:
    kind, options = _draw(descriptor)
    if seed is None and state is None:
        return getattr(sw.RandomStream(graph()), kind)(required(shape), **options)
    draw = partial(getattr(sw, f"random_{kind}"), shape=required(shape), **options)
    return draw(state) if seed is None else draw(seeded(seed))[0]


@op("randomPhiloxStateTensorWithSeed:")
def seeded(seed: int) -> sw.Tensor:
    return graph().constant(sw.random_state(seed % 2**64))


@op("randomPhiloxStateTensorWithCounterLow:counterHigh:key:")
def counted(*words: int) -> sw.Tensor:
    low, high, key = (word % 2**64 for word in words)
    return graph().constant(sw.random_state(counter=high << 64 | low, key=key))


ops({"dropoutTensor:rate[Tensor]:": sw.dropout})
