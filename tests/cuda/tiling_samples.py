"""Functions and shapes that between them take every way of dealing a kernel out to threads."""

import torch
from torch.nn import functional

import stitchwork as sw


def _row_softmax(*shape):
    return sw.softmax, lambda x: x.softmax(-1), shape


def _variance(axis, *shape):
    return lambda x: sw.var(x, axis=axis), lambda x: x.var(axis, correction=0), shape


def _moved(order, *shape):
    return lambda x: sw.permute_dims(x, order), lambda x: x.permute(order), shape


def _resized(layout, *shape):
    def theirs(x):
        y = functional.interpolate(x.movedim(layout.index("c"), 1), (75, 90), mode="bilinear")
        return y.movedim(1, layout.index("c"))

    return lambda x: sw.resize(x, (75, 90), layout=layout), theirs, shape


SAMPLES = {
    "vectors": (lambda x: sw.tanh(x) + x[0], lambda x: x.tanh() + x[0], (2051, 1032)),
    "odd length": (lambda x: x * 2, lambda x: x * 2, (1021, 1031)),
    "misaligned slice": (lambda x: x[:, 1:9] + x[:, 8:], lambda x: x[:, 1:9] + x[:, 8:], (999, 16)),
    "transpose": _moved((1, 0), 520, 264),
    "ragged transpose": _moved((0, 2, 1), 3, 67, 45),
    "rows within a warp": _row_softmax(1001, 10),
    "rows of a warp": _row_softmax(5001, 512),
    "rows of several warps": _row_softmax(301, 4104),
    "odd rows": _row_softmax(301, 4099),
    "many odd rows": _row_softmax(603, 4099),
    "odd rows of a view": (
        lambda x: sw.var(x[1:, 3:-2] * x[1:, :1], axis=1),
        lambda x: (x[1:, 3:-2] * x[1:, :1]).var(1, correction=0),
        (3001, 775),
    ),
    "positions in odd rows": (lambda x: sw.argmax(x, axis=1), lambda x: x.argmax(1), (2203, 1001)),
    "rows beyond the registers": _row_softmax(3, 40000),
    "odd rows beyond the registers": _row_softmax(301, 33001),
    "two reductions along rows": (
        sw.layer_norm,
        lambda x: functional.layer_norm(x, x.shape[-1:]),
        (700, 768),
    ),
    "column softmax": (lambda x: sw.softmax(x, 0), lambda x: x.softmax(0), (100, 16008)),
    "split columns": _variance(0, 40003, 64),
    "odd split columns": _variance(0, 40003, 67),
    "odd split columns of two inputs": (
        lambda x: sw.sum(x[0] * x[1], axis=0),
        lambda x: (x[0] * x[1]).sum(0),
        (2, 40003, 67),
    ),
    "split planes": _variance((0, 2), 37, 5, 9000),
    "long columns": _variance(0, 1100, 4104),
    "everything": (sw.max, torch.max, (1531, 1021)),
    "positions": (lambda x: sw.argmax(x, axis=0), lambda x: x.argmax(0), (30011, 40)),
    "windows": (
        lambda x: sw.max_pool2d(x, 3, stride=2, padding=1, layout="nhwc"),
        lambda x: functional.max_pool2d(x.movedim(3, 1), 3, 2, 1).movedim(1, 3),
        (4, 63, 65, 48),
    ),
    "lookups of vectors": _resized("nhwc", 7, 41, 53, 56),
    "lookups shared by images": _resized("nhwc", 19, 41, 53, 5),
    "lookups shared by channels": _resized("nhwc", 1, 41, 53, 131),
    "scattered lookups": _resized("nchw", 5, 37, 41, 53),
}
"""Ours, PyTorch's, and the shape of the operand."""
