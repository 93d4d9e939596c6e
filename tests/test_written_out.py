"""Attention, norms and GELU that are written out get the code of the ops that they spell."""

import math

import numpy as np
import plans
import pytest
import torch
from oracle import Comparison, assert_close, assert_same, check, in_torch, normal, run
from torch.nn import functional

import stitchwork as sw

LOWEST = float(np.finfo(np.float32).min)


def constant(like, value):
    """As an ONNX file has its numbers."""
    return like.graph.constant(np.array(value, like.dtype.numpy))


def checked(device, ours, theirs, *arrays, shapes=None, order=0):
    types = zip(shapes or [x.shape for x in arrays], [x.dtype for x in arrays], strict=True)
    comparison = Comparison(device, {"result": (ours, theirs)}, list(types), order)
    comparison(*arrays)
    return comparison


def is_fused(comparison):
    return "tiledattention" in plans.operations(comparison.executable)


def softmax(x):
    return torch.softmax(x, -1) if torch.is_tensor(x) else sw.softmax(x)


def where(condition, a, b):
    return (torch.where if torch.is_tensor(condition) else sw.where)(condition, a, b)


def guarded(x):
    return where(torch.isnan(x) if torch.is_tensor(x) else sw.isnan(x), 0.0, x)


def operands(rng, queries=21, keys=150, features=8, dtype="float32"):
    lengths = queries, keys, keys
    return [normal(rng, 2, 3, length, features, dtype=dtype) for length in lengths]


def plain(q, k, v):
    return softmax(q @ k.mT / 3) @ v


def as_exported(q, k, v):
    size = sw.astype(sw.shape(q)[-1:], q.dtype)
    root = sw.sqrt(constant(q, [1]) / sw.sqrt(size))
    return sw.softmax((q * root) @ (k.mT * root)) @ v


def with_its_own_softmax(q, k, v):
    scores = q @ k.mT / 3
    weights = sw.exp(scores - sw.max(scores, axis=-1, keepdims=True))
    return weights / sw.sum(weights, axis=-1, keepdims=True) @ v


def with_one_batch_axis(q, k, v):
    q, k, v = (sw.reshape(x, (6, -1, 8)) for x in (q * constant(q, 1 / 3), k, v))
    scores = sw.reshape(q @ k.mT, (2, 3, 21, 150)) + constant(q, np.zeros((2, 1, 1, 150)))
    return sw.reshape(sw.softmax(sw.reshape(scores, (6, 21, 150))) @ v, (2, 3, 21, 8))


def of_matrices(q, k, v):
    return plain(q[0, 0], k[0, 0], v[0, 0])


def with_shared_keys(q, k, v):
    return plain(q, k[:1, :1], v[:, :1])


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (plain, plain),
        (as_exported, functional.scaled_dot_product_attention),
        (with_its_own_softmax, plain),
        (with_one_batch_axis, plain),
        (of_matrices, of_matrices),
        (with_shared_keys, with_shared_keys),
    ],
    ids=lambda function: function.__name__,
)
def test_attention_is_one_step(compiled_device, rng, ours, theirs):
    comparison = checked(compiled_device, ours, theirs, *operands(rng))
    assert plans.operations(comparison.executable) == ["tiledattention"]


MASKINGS = {
    "-inf": lambda s, keep: softmax(where(keep, s, -math.inf)),
    "-10000": lambda s, keep: softmax(where(~keep, -1e4, s)),
    "guarded": lambda s, keep: guarded(softmax(where(keep, s, -math.inf))),
}


@pytest.mark.parametrize("masking", MASKINGS)
def test_a_masked_row_and_a_nan_give_what_they_did(compiled_device, rng, masking):
    (q, k, v), keep = operands(rng), rng.random((2, 1, 21, 150)) < 0.7
    keep[0, 0, 4], keep[1, 0, 5, :140] = False, False
    q[0, 1, 7, 0] = k[1, 0, 145, 0] = k[1, 1, 3, 0] = v[1, 1, 3, 2] = np.nan
    k[1, 2, 9, 0] = np.inf

    def attend(q, k, v, keep):
        return MASKINGS[masking](q @ k.mT * 0.3, keep) @ v

    assert is_fused(checked(compiled_device, attend, attend, q, k, v, keep))


@pytest.mark.parametrize("hidden", [LOWEST, -math.inf])
def test_an_added_mask_may_hide_a_whole_row(compiled_device, rng, hidden):
    mask = np.where(rng.random((2, 1, 1, 150)) < 0.7, 0, hidden).astype(np.float32)
    mask[1] = hidden

    def attend(q, k, v, mask):
        return softmax(mask + q @ k.mT / 3) @ v

    assert is_fused(checked(compiled_device, attend, attend, *operands(rng), mask))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_float32_softmax_between_half_products(compiled_device, rng, dtype):
    mask = np.where(rng.random((21, 150)) < 0.7, 0, LOWEST).astype(np.float32)
    mask[3] = LOWEST

    def ours(q, k, v, mask):
        weights = sw.softmax(sw.astype(q @ k.mT, sw.float32) / 3 + mask)
        return sw.astype(weights, dtype) @ v

    def theirs(q, k, v, mask):
        return softmax(q @ k.mT / 3 + mask) @ v

    assert is_fused(checked(compiled_device, ours, theirs, *operands(rng, dtype=dtype), mask))


def test_one_plan_serves_all_lengths(compiled_device, rng, compiles):
    shapes = [(2, 3, None, 8)] * 3
    sdpa = functional.scaled_dot_product_attention
    comparison = checked(compiled_device, as_exported, sdpa, *operands(rng), shapes=shapes)
    for queries, keys in [(25, 9), (40, 1), (1, 200)]:
        comparison(*operands(rng, queries, keys))
    assert is_fused(comparison) and compiles() == 2


@pytest.mark.parametrize(
    ("function", "sizes"),
    [
        (lambda q, k, v: (w := softmax(q @ k.mT)) @ v + w[..., :8], {}),
        (lambda q, k, v: softmax(where((s := q @ k.mT) > 0, s, -9.0)) @ v, {}),
        (lambda q, k, v: softmax((q @ k.mT).mT).mT @ v, {}),
        (lambda q, k, v: softmax(q[:1] @ k[:1].mT + v[..., None, :, 0]) @ v, {}),
        (plain, {"features": 130, "keys": 9}),
        (plain, {"queries": 1, "keys": 300}),
    ],
    ids=["weights read", "scores read", "other axis", "mask adds a batch", "wide", "few queries"],
)
def test_attention_stays_as_it_is_written(compiled_device, rng, function, sizes):
    q, k, v = operands(rng, **sizes)
    assert not is_fused(checked(compiled_device, function, function, q / 4, k, v))


@pytest.mark.parametrize(("biases", "products"), [("qkv", 1), ("", 1), ("qv", 2)])
def test_projections_of_the_same_rows_are_one_product(compiled_device, rng, biases, products):
    weights, offsets = normal(rng, 3, 16, 16) / 4, normal(rng, 3, 16)

    def attend(x, fixed, heads):
        parts = zip("qkv", map(fixed, weights), map(fixed, offsets), strict=True)
        return plain(*(heads(b + x @ w if name in biases else x @ w) for name, w, b in parts))

    def ours(x):
        return attend(
            x, x.graph.constant, lambda y: sw.moveaxis(sw.reshape(y, (None, None, 2, 8)), 1, 2)
        )

    def theirs(x):
        return attend(x, in_torch, lambda y: y.unflatten(2, (2, 8)).movedim(1, 2))

    shapes = [(None, None, 16)]
    comparison = checked(compiled_device, ours, theirs, normal(rng, 2, 20, 16), shapes=shapes)
    comparison(normal(rng, 3, 33, 16))
    # The last step takes the heads apart.
    assert len(plans.steps(comparison.executable)) == products + 2


def test_the_parts_of_one_projection_are_read_in_place(compiled_device, rng):
    def ours(x, w, b):
        return plain(*sw.split(x @ w + b, 3, axis=-1))

    def theirs(x, w, b):
        return plain(*(x @ w + b).chunk(3, -1))

    arrays = normal(rng, 2, 20, 16), normal(rng, 16, 48) / 4, normal(rng, 48)
    steps = plans.steps(checked(compiled_device, ours, theirs, *arrays).executable)
    assert len(steps) == 2 + (compiled_device == "cpu")  # It packs the weights, which are fed.


def test_a_cast_that_rounds_the_weights_stays(compiled_device, rng):
    def ours(q, k, v):
        return sw.astype(sw.astype(sw.softmax(q @ k.mT), sw.bfloat16), sw.float32) @ v

    q, k, v = operands(rng, keys=3)
    checked(compiled_device, ours, lambda q, k, v: (q[..., :3] * 0 + 0.333984375) @ v, q, 0 * k, v)


def test_a_scale_still_keeps_the_scores_in_range(compiled_device, rng):
    def attend(q, k, v):
        return softmax((q * 1e-6) @ (k * 1e-6).mT) @ v

    q, k, v = operands(rng, keys=9)
    checked(compiled_device, attend, attend, q * 1e19, k * 1e19, v)


def test_a_long_chain_of_views_may_follow_a_product(compiled_device, rng):
    def turned(x):
        y = x @ x + 1
        for _ in range(600):
            y = y[::-1].T
        return y

    x = normal(rng, 8, 8)
    assert_close(run(compiled_device, turned, x), turned(np.float64(x)))


def test_attention_has_its_gradients(compiled_device, rng):
    sdpa = functional.scaled_dot_product_attention
    check(compiled_device, as_exported, sdpa, *operands(rng, keys=9))


def layer_norm(x, gamma, beta):
    centred = x - sw.mean(x, axis=-1, keepdims=True)
    variance = sw.mean(sw.pow(centred, constant(x, 2)), axis=-1, keepdims=True)
    return centred / sw.sqrt(variance + constant(x, [1e-5])) * gamma + beta


def gelu(x, *_):
    return x * (sw.erf(x / constant(x, math.sqrt(2))) + constant(x, 1)) * constant(x, 0.5)


def tanh_gelu(x, *_):
    cubic = x + constant(x, 0.044715) * sw.pow(x, sw.astype(x.graph.constant(3), x.dtype))
    return constant(x, 0.5) * x * (sw.tanh(constant(x, math.sqrt(2 / math.pi)) * cubic) + 1)


def rms_norm(x, gamma, _):
    return x / sw.sqrt(sw.mean(x * x, axis=-1, keepdims=True) + constant(x, 1e-5)) * gamma


def careful_rms_norm(x, gamma, _):
    wide = sw.astype(x, sw.float32)
    y = wide * sw.rsqrt(sw.mean(sw.square(wide), axis=-1, keepdims=True) + 1e-5)
    return y * sw.astype(gamma, sw.float32)


FORMULAS = {
    layer_norm: (sw.layer_norm, lambda x, *both: functional.layer_norm(x, x.shape[-1:], *both)),
    rms_norm: (careful_rms_norm, lambda x, g, _: functional.rms_norm(x, x.shape[-1:], g, 1e-5)),
    gelu: (lambda x, *_: sw.gelu(x), lambda x, *_: functional.gelu(x)),
    tanh_gelu: (
        lambda x, *_: sw.gelu(x, approximate=True),
        lambda x, *_: functional.gelu(x, approximate="tanh"),
    ),
}
each_formula = pytest.mark.parametrize("written", FORMULAS, ids=lambda f: f.__name__)


@each_formula
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_formula_has_the_code_of_its_op(compiled_device, rng, written, dtype):
    op, theirs = FORMULAS[written]
    x, (gamma, beta) = normal(rng, 5, 70, dtype=dtype), normal(rng, 2, 70, dtype=dtype)
    ours = checked(compiled_device, written, theirs, x, gamma, beta).executable
    inputs = ours.inputs
    whole = sw.compile(inputs, [op(*inputs)], device=compiled_device)

    assert len(plans.steps(ours)) == 1
    assert plans.operations(ours) == plans.operations(whole)
    assert len(plans.steps(ours)[0].reads) == len(plans.steps(whole)[0].reads)


@each_formula
def test_a_formula_has_its_gradients_at_any_length(compiled_device, rng, written):
    comparison = Comparison(
        compiled_device,
        {"result": (written, FORMULAS[written][1])},
        [((None, 70), "float32"), ((70,), "float32"), ((70,), "float32")],
    )
    for rows in (5, 9):
        comparison(normal(rng, rows, 70), *normal(rng, 2, 70))
    assert "pow" not in plans.operations(comparison.executable)


@pytest.mark.parametrize("written", [layer_norm, rms_norm])
def test_float16_statistics_neither_overflow_nor_round(compiled_device, rng, written):
    x = np.float16([normal(rng, 70) * 3000, normal(rng, 70) + 1000.3])
    checked(compiled_device, written, FORMULAS[written][1], x, *normal(rng, 2, 70, dtype="float16"))


def test_a_vector_along_an_axis_is_normalized_exactly(compiled_device, rng):
    def unit(x):
        return x / sw.sqrt(sw.sum(x * x, axis=-1, keepdims=True))

    x = np.diag(normal(rng, 99))
    assert_same(run(compiled_device, unit, x), np.sign(x))


def test_a_number_that_follows_from_a_dynamic_extent_changes_with_it(compiled_device):
    x = sw.Graph().placeholder((None,), sw.int32)
    y = x * sw.where(sw.shape(x)[0] > 5, constant(x, 3), constant(x, 4))
    scale = sw.compile([x], [y], device=compiled_device)
    for length in (2, 3, 9, 4):
        assert scale([1] * length)[0].tolist() == [3 if length > 5 else 4] * length


def test_float16_constants_do_not_overflow_on_their_way(compiled_device):
    def scaled(x):
        c = constant(x, 300)
        return x * (c * c / c)

    assert run(compiled_device, scaled, np.float16([1, 2])).tolist() == [300, 600]


def test_layers_with_scales_of_their_own_share_their_code(compiled_device, rng):
    x, scales = normal(rng, 8), np.float32(1 + np.arange(1, 41) / 64)
    fed = sw.Graph().placeholder(8)
    executable = sw.compile([fed], [fed * constant(fed, s) for s in scales], device=compiled_device)

    assert_same(np.stack([np.asarray(y) for y in executable(x)]), scales[:, None] * x)
    assert len(plans.plans(executable)[-1].sources) == 1 + 40 - 16


def test_a_constant_of_one_element_keeps_its_axes(compiled_device):
    graph = sw.Graph()
    x = graph.placeholder(3, sw.int32)
    results = [x * constant(x, [[1]]), x / constant(x, 2), x[0] + constant(x, [7])]
    results = sw.run({x: [-3, 4, 5]}, results, device=compiled_device)
    assert [y.tolist() for y in results] == [[[-3, 4, 5]], [-1, 2, 2], [4]]


def test_a_variable_of_one_element_is_no_number(compiled_device):
    graph = sw.Graph()
    x, factor = graph.placeholder(2), graph.variable(2.0)
    scale = sw.compile([x], [x * sw.sqrt(factor * 2)], device=compiled_device)
    sw.run({}, [], updates=[factor.assign(graph.constant(8.0))], device=compiled_device)
    assert scale([1, 2])[0].tolist() == [4, 8]


def test_a_table_made_with_a_constant_is_still_folded(compiled_device):
    graph = sw.Graph()
    x = graph.placeholder(9)
    angles = sw.astype(sw.coordinates_like(x, 0), sw.float32) * constant(x, 0.5)
    executable = sw.compile([x], [x + sw.sin(angles)], device=compiled_device)

    assert_close(executable(np.zeros(9, np.float32))[0], np.sin(np.arange(9) / 2))
    assert plans.operations(executable) == ["add"]


def test_attention_whose_masked_rows_are_blanked_is_fused(compiled_device, rng):
    """As the body of ONNX's Attention has it. A weight of 0 does not hide an infinite value."""

    def blanked(q, k, v, mask, is_blank):
        return where(is_blank, 0.0, softmax(q @ k.mT / 3 + mask)) @ v

    (q, k, v), mask = operands(rng), normal(rng, 3, 21, 150)
    mask[1, 4], v[0, 1, 7, 2] = -np.inf, np.inf
    is_blank = (mask == -np.inf).all(axis=-1, keepdims=True)

    assert is_fused(checked(compiled_device, blanked, blanked, q, k, v, mask, is_blank))
