"""Many gradients in few messages."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from numbers import Integral

from stitchwork.errors import GraphError
from stitchwork.graph.tensor import Tensor
from stitchwork.loops.dtypes import DType
from stitchwork.ops.arguments import as_list
from stitchwork.ops.collectives import average_bucket


def average_gradients(gradients: Sequence[Tensor], *, bucket_bytes: int = 4 << 20) -> list[Tensor]:
    """The mean of each tensor over the ranks: the gradient of the mean of the ranks' losses.

    Tensors of one type travel together, in buckets of at most `bucket_bytes`. One that is larger,
    or whose shape is dynamic, travels alone.
    """
    gradients = as_list(gradients, Tensor, "average_gradients: expected a list of tensors")
    if not isinstance(bucket_bytes, Integral) or bucket_bytes < 0:
        raise GraphError("average_gradients: bucket_bytes must be an integer, 0 or more")
    means: dict[Tensor, Tensor] = {}
    for bucket in _buckets(list(dict.fromkeys(gradients)), int(bucket_bytes)):
        means.update(zip(bucket, average_bucket(bucket), strict=True))
    return [means[x] for x in gradients]


def _buckets(tensors: Sequence[Tensor], most_bytes: int) -> Iterator[list[Tensor]]:
    filling: dict[DType, tuple[list[Tensor], int]] = {}
    for x in tensors:
        if (
            not x.type.is_static
            or (nbytes := int(math.prod(x.extents)) * x.dtype.itemsize) > most_bytes
        ):
            yield [x]
            continue
        bucket, filled = filling.get(x.dtype, ([], 0))
        if filled + nbytes > most_bytes:
            yield bucket
            bucket, filled = [], 0
        bucket.append(x)
        filling[x.dtype] = bucket, filled + nbytes
    yield from (bucket for bucket, _ in filling.values())
