"""Reshaping, permuting, broadcasting, indexing, padding and joining."""

import numpy as np
import pytest
import torch
from oracle import DTYPES, check, check_exactly, check_table, normal, run
from torch.nn import functional

import stitchwork as sw

VIEWS = {
    "reshape": (lambda x: sw.reshape(x, (-1, 5)), lambda x: x.reshape(-1, 5)),
    "reshape, keeping": (lambda x: sw.reshape(x, (None, -1)), lambda x: x.flatten(1)),
    "permute": (lambda x: sw.permute_dims(x, (2, 0, -2)), lambda x: x.permute(2, 0, 1)),
    "T": (lambda x: x.T, lambda x: x.permute(2, 1, 0)),
    "matrix_transpose": (sw.matrix_transpose, lambda x: x.mT),
    "moveaxis": (lambda x: sw.moveaxis(x, (0, 1), (2, 0)), lambda x: x.movedim((0, 1), (2, 0))),
    "reshaped transpose": (lambda x: sw.reshape(x.mT, (5, -1)), lambda x: x.mT.reshape(5, -1)),
    "broadcast": (
        lambda x: sw.broadcast_to(x[:, :1], (2, x.shape[0], 3, 5)),
        lambda x: x[:, :1].expand(2, -1, 3, 5),
    ),
    "expand_dims": (lambda x: sw.expand_dims(x, (0, -1)), lambda x: x[None, ..., None]),
    "squeeze": (lambda x: sw.squeeze(x[:, 2:3], 1), lambda x: x[:, 2]),
    "slice": (lambda x: x[1:, ::2, -4:4:3],) * 2,
    "flip": (lambda x: sw.flip(x, axis=(0, 2)), lambda x: x.flip(0, 2)),
    "flip all": (sw.flip, lambda x: x.flip(0, 1, 2)),
    "backward slice": (lambda x: x[..., 3::-2], lambda x: x[..., [3, 1]]),
    "pad": (
        lambda x: sw.pad(x, [(0, 1), (2, 0), (1, 3)], value=7),
        lambda x: functional.pad(x, (1, 3, 2, 0, 0, 1), value=7),
    ),
    "concat": (
        lambda x: sw.concat([x, x[:, :0], x[:, 1:] * 2], axis=1),
        lambda x: torch.cat([x, x[:, 1:] * 2], 1),
    ),
}

KEYS = np.s_[
    0,
    -1,
    (2, -3, 4),
    (),
    ...,
    None,
    np.s_[..., 1],
    np.s_[1, ..., None, 2],
    np.s_[None, :, None, 1],
    np.s_[0, 1, 2, ...],
    np.s_[1:, :-1, 2:4],
    np.s_[::-1, ::-2, ::3],
    np.s_[-99:99, 99:-99:-1, 99:],
    np.s_[2:1, 1:2:-1],
    np.s_[:, -2::-1, :-4:-2],
    np.s_[::7, ::-7],
    np.s_[np.int64(1), np.int32(1) :],
    np.s_[:, np.array([3, -1, 0, 0])],
    np.s_[..., np.array([[1, 2], [4, -5]], np.int32)],
    np.s_[np.array(1), 1:],
    [0, 2],
    [],
    np.s_[:, (1, -1)],
    np.s_[..., range(3)],
]


@pytest.mark.parametrize("shape", [(3, 4, 5), (33, 17, 5)], ids=str)
def test_views(device, rng, shape):
    check_table(device, VIEWS, normal(rng, *shape), order=2 if shape[0] == 3 else 1)


def test_views_of_an_empty_tensor(device, rng):
    check_table(device, VIEWS, normal(rng, 0, 4, 5))


def test_views_of_rank_0(device, rng):
    table = {
        "reshape": (lambda x: sw.reshape(x, (1, -1)), lambda x: x.reshape(1, 1)),
        "squeeze": (lambda x: sw.squeeze(x[None, None], None), lambda x: x),
        "unchanged": (lambda x: sw.pad(sw.flip(x.T[...]), 2), lambda x: x),
        "broadcast": (lambda x: sw.broadcast_to(x, (2, 9)), lambda x: x.expand(2, 9)),
        "concat": (lambda x: sw.concat([x, x], axis=None), lambda x: x.expand(2)),
    }
    check_table(device, table, normal(rng))


def test_indexing_is_numpys(device, rng):
    table = {str(key): (lambda x, key=key: x[key],) * 2 for key in KEYS}
    table["iteration"] = (lambda x: list(x)[2],) * 2
    check_exactly(device, table, normal(rng, 3, 4, 5))


@pytest.mark.parametrize("dtype", DTYPES)
def test_moving_every_type(device, rng, dtype):
    def moved(xp, x):
        return xp.concat([xp.pad(x, 1).T[::-1, 1:-1], x[:, ::2].T], axis=0)

    x = rng.integers(0, 2 if dtype == "bool" else 127, (19, 35)).astype(dtype)
    check_exactly(device, {"moved": (lambda x: moved(sw, x), lambda x: moved(np, x))}, x)


@pytest.mark.parametrize(
    ("shape", "order"),
    [((257, 300), (1, 0)), ((5000, 3), (1, 0)), ((4, 35, 17, 33), (0, 2, 3, 1))],
    ids=str,
)
def test_large_transposes(device, rng, shape, order):
    x = normal(rng, *shape)
    check(device, lambda x: sw.permute_dims(x, order), lambda x: x.permute(order), x)


@pytest.mark.parametrize(("count", "axis"), [(1, 0), (3, -1), (9, 0), (70, 1)])
def test_concat_of_many(device, rng, count, axis):
    pieces = [normal(rng, *np.roll([k % 4 + 1, 17], axis)) for k in range(count)]
    check(device, lambda *xs: sw.concat(xs, axis=axis), lambda *xs: torch.cat(xs, axis), *pieces)


def test_concat_broadcasts_extents_of_one_on_request(device, rng):
    check(
        device,
        lambda a, b: sw.concat([a, b], axis=1, broadcast=True),
        lambda a, b: torch.cat([a, b.expand(3, 2)], 1),
        normal(rng, 3, 4),
        normal(rng, 1, 2),
    )


def test_padding_is_not_computed_on(device):
    def padded(xp, x):
        return xp.pad(1 / x, [(2, 9)])

    table = {"pad": (lambda x: padded(sw, x), lambda x: padded(np, x))}
    check_exactly(device, table, np.float32([1, 2, 4]))
    check_exactly(device, table, np.float32([]))


def test_a_slice_that_leaves_out_whole_pieces_of_a_concat(device, rng):
    def sliced(x):
        summaries = [f(x, axis=1, keepdims=True) for f in (sw.max, sw.sum)]
        return sw.concat([*summaries, x], axis=1)[:, 2:]

    check(device, sliced, lambda x: x, normal(rng, 3, 40))


def test_an_empty_batch_with_statistics_that_it_never_reads(device, rng):
    def scaled(x, empty):
        return (empty - sw.mean(x, axis=0)) / sw.max(x, axis=0)

    assert run(device, scaled, normal(rng, 40, 3), normal(rng, 0, 3)).shape == (0, 3)


def test_many_reshapes_that_cut_across_transposes(device, rng):
    def shuffled(xp, x):
        for _ in range(12):
            x = xp.reshape(xp.reshape(x, (6, 35)).T, (10, 21)).T
        return x

    check(device, lambda x: shuffled(sw, x), lambda x: shuffled(torch, x), normal(rng, 210))
