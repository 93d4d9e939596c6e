"""Writing into the part of a tensor that square brackets would read."""

from __future__ import annotations

from typing import Any

from stitchwork.errors import ShapeError
from stitchwork.graph.composite import composite
from stitchwork.graph.tensor import Operand, Tensor
from stitchwork.loops.dtypes import DType
from stitchwork.loops.scalars import FALSE, const
from stitchwork.ops.arguments import common_dtype, require_integers
from stitchwork.ops.casts import astype
from stitchwork.ops.comparison import where
from stitchwork.ops.creation import as_tensors, full
from stitchwork.ops.rows import Pick, Put
from stitchwork.ops.shapes import broadcast_to
from stitchwork.ops.slicing import Spread
from stitchwork.ops.subscripts import Key, index, resolve_slice
from stitchwork.ops.views import Reshape


def slice_update(x: Tensor, key: Key, update: Operand) -> Tensor:
    """A copy of `x` with `update`, which broadcasts, in place of `x[key]`.

    The key holds ints, slices and one `...`, as in `np.s_[1, ::2]`. An index may be a scalar
    tensor; then nothing is written if it is out of range, and a loop writes its state in place.
    """
    return _slice_update(x, key if isinstance(key, tuple) else (key,), update)


@composite(shown_as="slice_update")
def _slice_update(x: Tensor, key: tuple[Key, ...], update: Operand) -> Tensor:
    """Only the outermost tuple separates axes, and a composite cannot tell that from a list."""
    entries = list(key)
    spare = len(x.extents) - sum(entry is not Ellipsis for entry in entries)
    if spare < 0 or entries.count(Ellipsis) > 1 or None in entries:
        raise ShapeError(f"{entries} is no slice of a tensor of rank {len(x.extents)}")
    gap = entries.index(Ellipsis) if Ellipsis in entries else len(entries)
    entries[gap : gap + 1] = [slice(None)] * spare
    _, update = as_tensors(x, update)
    common_dtype(x.dtype, update.dtype)
    return _updated(x, entries, update)


def _updated(x: Tensor, entries: list[Any], update: Tensor) -> Tensor:
    for axis, entry in enumerate(entries):
        if isinstance(entry, Tensor):
            require_integers(entry, "indices")
            if entry.extents:
                raise ShapeError("a tensor index must be a scalar; for several, use sw.scatter")
            at = astype(entry, DType.int64)
            at = where(at < 0, at + x.extents[axis], at) if entry.dtype.is_signed else at
            row = _updated(Pick(axis)(x, at), entries[:axis] + entries[axis + 1 :], update)
            return Put(axis)(x, at, row)
    update = broadcast_to(update, index(x, tuple(entries)).extents)
    if all(entry == slice(None) for entry in entries):
        return update
    slices = [k if isinstance(k, slice) else slice(k, k + 1 or None) for k in entries]
    starts, counts, steps = zip(*map(resolve_slice, slices, x.extents), strict=True)
    is_new = Spread(starts, steps, x.extents, FALSE)(full(x.graph, counts, True, DType.bool))
    new = Spread(starts, steps, x.extents, const(0, x.dtype))(Reshape(counts)(update))
    return where(is_new, new, x)
