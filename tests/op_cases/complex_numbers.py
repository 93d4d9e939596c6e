"""Complex values enter as two real tensors, and leave as one with their parts side by side."""

import torch

import stitchwork as sw
from op_cases.table import N, between, case, normal

PART = between(-1, 1, N, 37)


def complex_case(name, ours, theirs, *parts, **options):
    def planar(y):
        return torch.cat([y.real, y.imag], -1) if y.is_complex() else y

    def joined(make, parts):
        return [make(*parts[k : k + 2]) for k in range(0, len(parts), 2)]

    case(
        name,
        lambda *xs: [sw.planar(y) for y in ours(*joined(sw.complex, xs))],
        lambda *xs: [planar(y) for y in theirs(*joined(torch.complex, xs))],
        *parts,
        **options,
    )


complex_case(
    "complex parts and products",
    lambda z, w: [sw.real(z), sw.imag(z), sw.conj(z), sw.abs_square(z), z * w, z - 2j * w, z @ w.T],
    lambda z, w: [z.real, z.imag, z.conj(), z.abs() ** 2, z * w, z - 2j * w, z @ w.T],
    *[PART] * 4,
    order=2,
)
UNARY = ["abs", "reciprocal", "square", "sqrt", "rsqrt", "exp", "exp2", "log", "log2", "log10"]
UNARY += ["sin", "cos", "tan", "sinh", "cosh", "tanh"]
complex_case(
    "complex functions",
    lambda z: [getattr(sw, name)(z) for name in UNARY] + [sw.exp10(z), z**z, (z + 1) / z],
    lambda z: [getattr(torch, name)(z) for name in UNARY] + [10**z, z**z, (z + 1) / z],
    PART,
    between(0.25, 1, N, 37),
    large=7,
)
complex_case(
    "complex views and sums",
    lambda z: [
        sw.sum(z, axis=0),
        sw.mean(z, axis=1),
        sw.cumulative_sum(z, axis=1),
        sw.pad(z[:, ::-2].T, 1, value=1 - 2j),
        sw.where(sw.real(z) > 0, -z, 3j),
        sw.take(sw.concat([z, z * z], axis=1), z.graph.constant([70, 3, 3]), axis=1),
        sw.equal(z, sw.where(sw.imag(z) > 0, z, sw.conj(z))),
    ],
    lambda z: [
        z.sum(0),
        z.mean(1),
        z.cumsum(1),
        torch.nn.functional.pad(z.flip(1)[:, ::2].T - (1 - 2j), [1] * 4) + (1 - 2j),
        torch.where(z.real > 0, -z, 3j),
        torch.cat([z, z * z], 1)[:, [70, 3, 3]],
        z.imag > 0,
    ],
    *[normal(N, 37)] * 2,
)
