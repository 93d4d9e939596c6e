import numpy as np
import torch

import stitchwork as sw
from op_cases.table import Input, N, case, integers, normal


def shuffled_diagonals(rng, shape):
    """Well conditioned, but only with pivoting."""
    matrices = np.eye(shape[-1]) + rng.standard_normal(shape) / (2 * shape[-1])
    return rng.permutation(matrices, axis=-2)


def differing_bits(a, b):
    differences = (a[..., :, None, :] ^ b[..., None, :, :]).numpy().astype(np.int32, order="C")
    return np.unpackbits(differences.view(np.uint8), -1).sum(-1, dtype=np.int64)


for shape in [(N, 7, 7), (2, 1, 83, 83)]:
    case(
        f"inverse of size {shape[-1]}",
        sw.inverse,
        torch.linalg.inv,
        Input(shape, shuffled_diagonals),
        order=2,
    )

case(
    "band_part",
    lambda x: [sw.band_part(x, 2, 1), sw.band_part(x, -1, 0), sw.band_part(x, 3, -1)],
    lambda x: [x.triu(-2).tril(1), x.tril(), x.triu(-3)],
    normal(2, N, 37),
)
case(
    "band_part with bounds from data",
    sw.band_part,
    lambda x, lower, upper: x.triu(-int(lower)).tril(int(upper)),
    normal(9, 7),
    integers(0, 3),
    integers(0, 3, 1, dtype="int64"),
)
case(
    "hamming_distance",
    sw.hamming_distance,
    differing_bits,
    integers(-(2**31), 2**31, 2, N, 37),
    integers(-(2**31), 2**31, 5, 37),
)
case(
    "hamming_distance as uint16",
    lambda a, b: sw.hamming_distance(a, b, dtype=sw.uint16),
    differing_bits,
    integers(0, 256, N, 301, dtype="uint8"),
    integers(0, 256, 3, 301, dtype="uint8"),
)
