"""What one rank has to say about its part of a batch, for the ranks to merge."""

from __future__ import annotations

import math

from stitchwork.graph.composite import composite
from stitchwork.graph.tensor import Tensor
from stitchwork.loops.dtypes import DType, working_type
from stitchwork.loops.integers import same
from stitchwork.ops import reductions
from stitchwork.ops.arguments import as_axis, require_float
from stitchwork.ops.casts import astype, widened
from stitchwork.ops.creation import full
from stitchwork.ops.slicing import stack


@composite(dtypes=lambda x: [DType.float64], shown_as="batch_mean")
def sum_and_count(x: Tensor) -> Tensor:
    require_float(x)
    total = astype(reductions.sum(widened(x)), DType.float64)
    return stack([total, full(x.graph, (), math.prod(x.extents), DType.float64)])


@composite(dtypes=lambda x, **_: [working_type(x.dtype)], shown_as="batch_norm_training")
def count_and_moments(x: Tensor, axis: int) -> Tensor:
    """Three rows, with a column for each channel. An empty part has zeros, and not NaN."""
    require_float(x)
    channels = as_axis(axis, len(x.extents))
    others = [k for k in range(len(x.extents)) if k != channels]
    count = math.prod(x.extents[k] for k in others)
    counts = full(x.graph, (x.extents[channels],), count, working_type(x.dtype))
    moments = (counts, counts) if same(count, 0) else reductions.moments(widened(x), axis=others)
    return stack([counts, *moments])
