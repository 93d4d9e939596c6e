import torch

import stitchwork as sw
from op_cases.table import N, between, case, given, integers, normal


def repeated(parameter, shape):
    """One for each code, from one for each group."""
    for axis, extent in enumerate(shape):
        if parameter.shape[axis] != extent:
            parameter = parameter.repeat_interleave(extent // parameter.shape[axis], axis)
    return parameter


def looked_up(codes, table):
    return repeated(table, codes.shape).gather(2, codes[..., None])[..., 0]


def codes_of(x, low, high):
    return x.clamp(low, high).long()


WHOLE = integers(-2000, 2000, N, 36, dtype=None)
"""Their quotients by a power of two are exact, and many are ties."""

case(
    "quantize",
    lambda x: sw.quantize(x, 8, -3),
    lambda x: codes_of((x / 8).round() - 3, -128, 127),
    WHOLE,
)
case(
    "quantize along an axis",
    lambda x, scale, zero: (
        sw.quantize(x, scale, 100, dtype=sw.uint8, axis=1),
        sw.quantize(x, scale, zero, dtype=sw.uint8, axis=1),
    ),
    lambda x, scale, zero: [codes_of((x / scale).round() + z, 0, 255) for z in (100, zero)],
    WHOLE,
    given([2.0, 4, 16] * 12),
    integers(0, 256, 36, dtype="uint8"),
)
case(
    "quantize in groups, to 4 bits",
    lambda x, scale: sw.astype(sw.quantize(x, scale, 1.25, dtype=sw.int4), sw.int8),
    lambda x, scale: codes_of((x / repeated(scale, x.shape) + 0.25).round() + 1, -8, 7),
    WHOLE,
    given([[64.0, 128, 512]]),
)
case(
    "dequantize in groups",
    sw.dequantize,
    lambda q, scale, zero: repeated(scale, q.shape) * (q - repeated(zero, q.shape)),
    integers(-8, 8, N, 36, dtype="int4"),
    normal(N, 3),
    between(-2, 2, 1, 4),
    order=2,
)
case(
    "dequantize with numbers",
    lambda q: sw.dequantize(q, 0.3, 7),
    lambda q: 0.3 * (q.double() - 7),
    integers(-128, 128, N, 37, dtype="int8"),
)
case(
    "dequantize along an axis",
    lambda q, scale, zero: [sw.dequantize(q, scale, z, axis=-2) for z in (0, 127.5, zero)],
    lambda q, scale, zero: [scale[:, None] * (q - z) for z in (0, 127.5, zero[:, None])],
    integers(0, 256, N, 5, 7, dtype="uint8"),
    normal(5),
    integers(0, 256, 5, dtype="uint8"),
)
case(
    "dequantize with a zero point of 2 bits",
    sw.dequantize,
    lambda q, scale, zero: repeated(scale, q.shape) * (q - repeated(zero, q.shape)),
    integers(0, 4, N, 4, 6, dtype="uint2"),
    normal(N, 2, 3),
    integers(0, 4, N, 2, 3, dtype="uint2"),
)
case(
    "dequantize of 32 bits, near their zero point",
    sw.dequantize,
    lambda q, scale, zero: scale * (q - zero),
    integers(2**30, 2**30 + 99, N, 7),
    normal(7),
    given(2**30 + 51, "int32"),
)
case(
    "dequantize into a matmul",
    lambda x, q, scale: x @ sw.dequantize(q, scale).T,
    lambda x, q, scale: x @ (repeated(scale, q.shape) * q).T,
    normal(N, 64),
    integers(-8, 8, 19, 64, dtype="int4"),
    normal(19, 2),
    large=7,
)
case(
    "dequantize_lookup in groups",
    sw.dequantize_lookup,
    looked_up,
    integers(0, 16, N, 36, dtype="uint4"),
    normal(N, 2, 16),
    order=2,
)
case(
    "dequantize_lookup with one table",
    sw.dequantize_lookup,
    lambda q, table: table[q],
    integers(0, 256, N, 37, dtype="uint8"),
    normal(256),
)
case(
    "dequantize_lookup of vectors",
    lambda q, table: [sw.dequantize_lookup(q, table, axis=axis) for axis in (0, -1)],
    lambda q, table: [
        table[0, torch.arange(6) // 3, q].movedim(2, axis + 1).flatten(axis, axis + 1)
        for axis in (0, 1)
    ],
    integers(0, 4, N, 6, dtype="uint2"),
    normal(1, 2, 4, 3),
)
