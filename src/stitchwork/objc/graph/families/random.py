"""Random tensors and dropout."""

from __future__ import annotations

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
from stitchwork.objc.graph.recording import graph, op, ops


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
        f"{start.format(t)}{source}"
        for start in ("randomTensorWithShape{}:descriptor:", "randomUniformTensorWithShape{}:")
        for t in ("", "Tensor")
        for source in ("", "seed:", "stateTensor:")
    ),
    by_keyword=True,
)
def random(shape: Any, **given: Any) -> Any:
    kind, options = _draw(given.get("descriptor", MPSGraphRandomOpDescriptor.new()))
    if "state_tensor" in given:
        return getattr(sw, f"random_{kind}")(given["state_tensor"], shape, **options)
    if "seed" in given:
        return getattr(sw, f"random_{kind}")(seeded(given["seed"]), shape, **options)[0]
    return getattr(sw.RandomStream(graph()), kind)(shape, **options)


@op("randomPhiloxStateTensorWithSeed:")
def seeded(seed: int) -> sw.Tensor:
    return graph().constant(sw.random_state(expect(seed, int, "the seed")))


@op("randomPhiloxStateTensorWithCounterLow:counterHigh:key:")
def counted(low: int, high: int, key: int) -> sw.Tensor:
    low, high, key = (expect(word, int, "a counter or a key") % 2**64 for word in (low, high, key))
    return graph().constant(sw.random_state(counter=high << 64 | low, key=key))


ops({"dropoutTensor:rate: dropoutTensor:rateTensor:": sw.dropout})
