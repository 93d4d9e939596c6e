"""Attention beyond the table of ops: types, widths, special values, memory and errors."""

import functools

import numpy as np
import plans
import pytest
import torch
import torch.nn.functional as F  # noqa: N812
from oracle import Comparison, assert_close, assert_same, check, run, uniform

import stitchwork as sw

attend = sw.scaled_dot_product_attention


def in_torch(*operands, causal=False, scale=None):
    return F.scaled_dot_product_attention(*operands, is_causal=causal, scale=scale, enable_gqa=True)


def check_attention(device, *arrays, order=1, **options):
    pair = (functools.partial(function, **options) for function in (attend, in_torch))
    check(device, *pair, *arrays, order=order)


def operands(rng, queries, keys, features=16, value_features=16, heads=(2, 2), dtype="float32"):
    shapes = [(heads[0], queries, features), (heads[1], keys, features)]
    return [
        uniform(rng, -1, 1, 2, *s, dtype=dtype) for s in (*shapes, (heads[1], keys, value_features))
    ]


@pytest.mark.parametrize(
    ("dtype", "features", "value_features"),
    [("float16", 33, 64), ("bfloat16", 128, 72), ("float32", 300, 140)],
)
def test_types_and_widths_with_the_same_bits_each_run(
    compiled_device, rng, dtype, features, value_features
):
    arrays = operands(rng, 199, 130, features, value_features, (3, 1), dtype)
    # A causal row is a mean of ever more values. These factors give all rows errors of one size.
    factors = np.exp2(np.log2(np.arange(1, 200)) // 2)[:, None].astype(dtype)
    pair = (
        lambda q, k, v: attend(q, k, v, causal=True) * q.graph.constant(factors),
        lambda q, k, v: in_torch(q, k, v, causal=True) * torch.tensor(factors.astype(float)),
    )
    compare = Comparison(compiled_device, {"result": pair}, [(x.shape, x.dtype) for x in arrays])
    compare(*arrays)

    upstream = uniform(rng, -1, 1, 2, 3, 199, value_features, dtype=dtype)
    for first, second in zip(*(compare.executable(*arrays, upstream) for _ in "12"), strict=True):
        assert_same(first, second)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_peaks_that_keep_rising_or_falling(compiled_device, rng, dtype):
    q, k, v = operands(rng, 5, 700, dtype=dtype)
    q[..., 0], k[..., 0] = [4, 1, 0, -1, 2], np.linspace(-6, 6, 700)
    check_attention(compiled_device, q, k, v, order=0)


def test_one_plan_serves_all_lengths(compiled_device, rng, compiles):
    """With more keys than a causal mask uses, and fewer."""
    table = {"causal": [functools.partial(f, causal=True) for f in (attend, in_torch)]}
    compare = Comparison(compiled_device, table, [((2, 2, None, 16), "float64")] * 3)
    for lengths in [(3, 4), (70, 90), (2, 700), (64, 64), (129, 2), (300, 257)]:
        compare(*operands(rng, *lengths, dtype="float64"))
    assert compiles() == 2


def test_decoding_one_query(device, rng):
    keep = rng.random((6, 1, 3001)) < 0.9
    check_attention(device, *operands(rng, 1, 3001, 40, 24, (6, 2), "float16"), keep, order=0)


def test_heads_split_from_projections_are_read_and_written_in_place(compiled_device, rng):
    def ours(x):
        parts = [sw.reshape(x[..., 128 * k : 128 * (k + 1)], (2, 70, 4, 32)) for k in range(3)]
        y = attend(*(sw.permute_dims(part, (0, 2, 1, 3)) for part in parts))
        return sw.reshape(sw.permute_dims(y, (0, 2, 1, 3)), (2, 70, 128))

    def theirs(x):
        y = in_torch(*x.reshape(2, 70, 3, 4, 32).permute(2, 0, 3, 1, 4))
        return y.transpose(1, 2).reshape(2, 70, 128)

    x = uniform(rng, -1, 1, 2, 70, 384)
    check(compiled_device, ours, theirs, x)
    compare = Comparison(compiled_device, {"result": (ours, theirs)}, [(x.shape, x.dtype)], order=0)
    assert len(plans.steps(compare.executable)) == 1


def test_transposed_operands_and_mask(compiled_device, rng):
    shapes = [(9, 50), (9, 70), (11, 70), (70, 50)]
    pair = (lambda *xs, f=f: f(*(x.mT for x in xs)) for f in (attend, in_torch))
    check(compiled_device, *pair, *(uniform(rng, -1, 1, 2, 2, *s) for s in shapes), order=0)


def test_masked_rows(device, rng):
    """No key at all, none in the first blocks, and all under a mask that swallows the scores."""
    mask = np.zeros((4, 300), np.float32)
    mask[0], mask[1, :280], mask[2] = -np.inf, -np.inf, -3e38
    arrays = operands(rng, 4, 300)

    def theirs(q, k, v, mask):
        weights = (q[..., 1:, :] @ k.mT / 4 + mask[1:]).softmax(-1)
        return F.pad(weights @ v, (0, 0, 1, 0))

    check(device, attend, theirs, *arrays, mask)


def test_large_scores_and_nan(device, rng):
    q, k, v = operands(rng, 5, 200)
    q[0, 0, 1, 3] = k[1, 1, 150, 0] = np.nan
    best = np.argmax(q.astype(np.float64) @ k.mT, axis=-1)
    expected = np.take_along_axis(v, best[..., None], axis=-2)
    expected[0, 0, 1] = expected[1, 1] = np.nan
    assert_close(run(device, functools.partial(attend, scale=1e12), q, k, v), expected)


@pytest.mark.parametrize("extents", [(3, 0, 4, 4), (3, 5, 0, 4), (3, 5, 4, 0), (0, 5, 4, 4)])
def test_empty_extents(device, rng, extents):
    def theirs(q, k, v):
        return (q @ k.mT).softmax(-1) @ v

    check(device, functools.partial(attend, scale=1), theirs, *operands(rng, *extents))


def test_rank_two_with_both_masks(device, rng):
    q, k, v = (x[0, 0] for x in operands(rng, 7, 9))
    keep = np.arange(9) % 3 != 0
    both = keep & np.tri(7, 9, dtype=bool)
    y, expected = run(
        device,
        lambda q, k, v, keep, both: [attend(q, k, v, keep, causal=True), attend(q, k, v, both)],
        *(q, k, v, keep, both),
    )
    assert y.shape == (7, 16)
    assert_close(y, expected)
    assert_same(y[0], np.zeros(16, np.float32))


def test_scores_and_masks_are_never_stored(compiled_device):
    """Not even on the tapes of a loop."""
    length, graph = 8192, sw.Graph()
    x, keep = graph.placeholder((2, 2, length, 16)), graph.placeholder((length,), sw.float32)

    def layer(trip, x):
        return attend(x, x * 2, x * 3, sw.log(keep), causal=True)

    y = sw.for_loop(3, layer, x)
    outputs = [y, *sw.gradients(y, [x], seed=y)]
    executable = sw.compile([x, keep], outputs, device=compiled_device)
    assert plans.arena_bytes(executable) < length * length


def test_the_result_has_its_type_while_extents_are_unknown():
    x = sw.Graph().placeholder((None, 8, None, None), sw.bfloat16)
    y = attend(x, x, x, causal=True)
    assert (y.shape, y.dtype) == (x.shape, x.dtype)


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ([(4,), (3, 4), (3, 4)], "rank 2 or more"),
        ([(2, 4), (3, 5), (3, 4)], "the query has 4 features and the key 5"),
        ([(2, 4), (3, 4), (6, 4)], "the key has length 3 and the value 6"),
        ([(6, 2, 4), (4, 3, 4), (4, 3, 4)], "the key's 4 heads do not divide the query's 6"),
        ([(2, 1, 2, 4), (3, 1, 3, 4), (3, 4)], "do not broadcast"),
        ([(2, 4), (3, 4), (3, 4), (3, 2)], r"the mask \[3, 2\] does not broadcast to the scores"),
    ],
)
def test_wrong_shapes(shapes, message):
    with pytest.raises(sw.ShapeError, match=message):
        attend(*map(sw.Graph().placeholder, shapes))


def test_wrong_types_and_scale():
    graph = sw.Graph()
    x, half, whole = (graph.placeholder((3, 3), t) for t in ("float32", "float16", "int32"))
    with pytest.raises(sw.DTypeError, match="needs a float type"):
        attend(whole, whole, whole)
    with pytest.raises(sw.DTypeError, match="types float32 and float16"):
        attend(x, x, half)
    with pytest.raises(sw.DTypeError, match="the mask must be bool or float32, not int32"):
        attend(x, x, x, whole)
    for scale in (np.inf, 1e300):
        with pytest.raises(sw.GraphError, match="scale must be finite in float32"):
            attend(x, x, x, scale=scale)
