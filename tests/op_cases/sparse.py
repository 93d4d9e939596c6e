import numpy as np
import torch

import stitchwork as sw
from op_cases.table import Input, N, case, integers, normal

SHAPE = ROWS, COLUMNS = 13, 17


def starts(lines):
    """Drawn as fractions of the number of values, since that varies."""
    return Input(
        (lines + 1,), lambda rng, n: np.sort([0, 99, *rng.integers(0, 100, n[0] - 2)]), "int32"
    )


def ours(values, indices, others, storage):
    if storage != "coo":
        others = others * sw.shape(values)[0] // 99
    return sw.sparse(values, indices, others, SHAPE, storage=storage)


def theirs(values, indices, others, storage):
    if storage != "coo":
        others = torch.repeat_interleave((others * len(values) // 99).diff())
    places = (others, indices) if storage == "csr" else (indices, others)
    return values.new_zeros(SHAPE).index_put(places, values, accumulate=True)


def uses(matrix, right, left):
    return matrix, matrix @ right, left @ matrix


INDICES = {
    "csr": (integers(0, COLUMNS, N), starts(ROWS)),
    "csc": (integers(0, ROWS, N, dtype="int64"), starts(COLUMNS)),
    "coo": (integers(0, ROWS, N), integers(0, COLUMNS, N)),
}
case(
    "sparse times a matrix",
    lambda v, i, j, x: ours(v, i, j, "coo") @ x,
    lambda v, i, j, x: theirs(v, i, j, "coo") @ x,
    normal(N),
    *INDICES["coo"],
    normal(COLUMNS, 5),
    order=2,
)
for storage, indices in INDICES.items():
    case(
        f"sparse {storage}",
        lambda v, i, j, *dense, s=storage: uses(ours(v, i, j, s), *dense),
        lambda v, i, j, *dense, s=storage: uses(theirs(v, i, j, s), *dense),
        normal(N),
        *indices,
        normal(COLUMNS, 37),
        normal(ROWS),
        large=1031,
    )
