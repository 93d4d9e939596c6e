"""The optimizing passes: that each fires, and that values hold."""

import numpy as np
import plans
import pytest
import torch
from oracle import assert_close, assert_same, normal
from torch.nn import functional

import stitchwork as sw


@pytest.fixture
def compiled(compiled_device):
    """Compiles a function, checks it against `expected` or the unoptimized graph, and gives it."""

    def compile_and_check(function, *arrays, expected=None):
        graph = sw.Graph()
        inputs = [graph.placeholder(x.shape, x.dtype) for x in arrays]
        outputs = function(*inputs)
        outputs = [outputs] if isinstance(outputs, sw.Tensor) else outputs
        executable = sw.compile(inputs, outputs, device=compiled_device)
        expected = expected or sw.compile(inputs, outputs, device="reference")(*arrays)
        for result, wanted in zip(executable(*arrays), expected, strict=True):
            assert_close(result, wanted)
        return executable

    return compile_and_check


def test_constants_are_folded(compiled, rng):
    x, c = normal(rng, 2, 40)

    def build(x):
        return x + sw.exp(x.graph.constant(c)) * sw.sum(x.graph.variable(c))

    executable = compiled(build, x, expected=[x + np.exp(np.float64(c)) * np.float64(c).sum()])
    assert plans.operations(executable) == ["add"]


def test_a_reduction_is_folded_after_one_of_its_kind_was_split(compiled_device):
    """They share a reducer, which then remembers how its pieces merge."""
    graph = sw.Graph()
    x, long = graph.placeholder(1 << 22), np.ones(1 << 22, np.float32)
    assert sw.run({x: long}, [sw.max(x)], device=compiled_device)[0].item() == 1
    assert sw.run({}, [sw.max(graph.constant([1.0, 2]))], device=compiled_device)[0].item() == 2


def test_a_broadcast_constant_is_not_expanded_by_folding(compiled):
    def build(x):
        return x + sw.broadcast_to(-x.graph.constant([1.0, 2.0]), (2**40, 2))[-3:]

    compiled(build, np.zeros((3, 2), np.float32), expected=[[[-1, -2]] * 3])


def test_common_subexpressions_are_computed_once(compiled, rng):
    executable = compiled(lambda x: sw.exp(x @ x) / (1 + sw.exp(x @ x)), normal(rng, 9, 9) / 4)
    once = compiled(lambda x: (y := sw.exp(x @ x)) / (1 + y), normal(rng, 9, 9) / 4)
    assert plans.operations(executable) == plans.operations(once)


def test_dead_code_is_dropped(compiled, rng):
    def build(x, w):
        sw.sin(x) @ x.graph.placeholder((9, 9))
        wanted, _ = sw.gradients(x * sw.exp(w) + sw.cos(w), [x, w], seed=x)
        return wanted

    assert plans.operations(compiled(build, *normal(rng, 2, 9))) == ["exp", "multiply"]


@pytest.mark.parametrize(
    ("function", "dtype", "operations"),
    [
        (lambda x: sw.stop_gradient(+x), "float32", []),
        (lambda x: 1 * x * 1, "float32", []),
        (lambda x: 0 + x + 0, "int32", []),
        (lambda x: x + 0, "float32", ["add"]),
        (lambda x: x / 8, "float32", ["multiply"]),
        (lambda x: x / 3, "float32", ["divide"]),
        (lambda x: sw.negative(-x), "float32", []),
        (lambda x: sw.relu(sw.relu(x)), "float32", ["maximum"]),
        (lambda x: sw.floor(sw.floor(abs(abs(x)))), "float32", ["abs", "floor"]),
        (lambda x: sw.sum(x[None], axis=0), "float32", []),
        (lambda x: sw.relu(sw.relu(x).T.T), "float32", ["maximum"]),
        (lambda x: sw.relu(sw.concat([sw.pad(sw.relu(x)[:], 0)])), "float32", ["maximum"]),
        (lambda x: sw.relu(sw.reshape(sw.reshape(sw.relu(x), -1), (4, 6))), "float32", ["maximum"]),
        (lambda x: x * sw.ones_like(x).T[0, 0], "float32", []),
        (lambda x: sw.relu(sw.sum(sw.relu(x), axis=())), "float16", ["maximum"]),
    ],
)
def test_algebraic_rules(compiled, rng, function, dtype, operations):
    executable = compiled(function, (normal(rng, 4, 6) * 9).astype(dtype))
    assert plans.operations(executable) == operations


@pytest.mark.parametrize("product", ["conv2d", "channels last", "matmul"])
def test_batch_norm_is_folded_into_the_weights(compiled_device, rng, product):
    def apply(xp, x, w, bias):
        if product == "matmul":
            return x[:, :, 0, 0] @ w[..., 0, 0]
        if product == "conv2d" or xp is functional:
            return xp.conv2d(x, w, bias)
        x, w = sw.moveaxis(x, 1, -1), sw.permute_dims(w, (2, 3, 1, 0))
        return sw.conv2d(x, w, bias, layout="nhwc", weights_layout="hwio")

    x, graph = normal(rng, 3, 8, 5, 5), sw.Graph()
    stored = [graph.variable(normal(rng, 8, 8, 3, 3))]
    stored += [graph.variable(rng.uniform(0.5, 2, 8), sw.float32) for _ in range(5)]
    fed, axis = graph.placeholder(x.shape), -1 if product == "channels last" else 1
    y = sw.batch_norm(apply(sw, fed, *stored[:2]), *stored[2:], axis=axis)
    executable = sw.compile([fed], [sw.moveaxis(y, axis, 1)], device=compiled_device)
    assert not {"subtract", "multiply", "sqrt"} & set(plans.operations(executable))

    for changed in stored:
        changed.value = changed.value * 2
        wide = [torch.tensor(a).double() for a in (x, *(v.value for v in stored))]
        expected = functional.batch_norm(apply(functional, *wide[:3]), *wide[3:])
        assert_close(executable(x)[0], expected)


def test_batch_norm_folding_leaves_other_readers_and_axes_alone(compiled, rng):
    w, (mean, variance) = normal(rng, 4, 4, 1, 1), np.float32(rng.uniform(1, 2, (2, 4)))

    def build(x):
        shared = sw.conv2d(x, w)
        rows = sw.batch_norm(sw.conv2d(-x, w), mean, variance, axis=2)
        return [shared, sw.batch_norm(shared, mean, variance), rows]

    compiled(build, normal(rng, 2, 4, 4, 4))


def test_a_layout_costs_nothing_between_convolutions(compiled, rng):
    w = normal(rng, 16, 16, 3, 3) / 12

    def added_steps(layout):
        def network(x, depth):
            for _ in range(depth):
                x = sw.relu(sw.conv2d(x, w, padding=1, layout=layout))
                x = sw.max_pool2d(x, 2, padding="same", layout=layout)
            return x

        x = normal(rng, 1, 16, 16, 16)
        two, three = (compiled(lambda x, n=n: network(x, n), x) for n in (2, 3))
        return len(plans.steps(three)) - len(plans.steps(two))

    assert added_steps("nchw") == added_steps("nhwc")


ONE_KERNEL = {
    "chain": lambda x: sw.gelu(x * 2 + x[:1]) - x,
    "views": lambda x: sw.pad(sw.concat([x.T, -x.T])[::2], 1) + 1,
    "siblings": lambda x: [sw.exp(x), x * x],
    "softmax": sw.softmax,
    "softmax gradient": lambda x: sw.gradients(sw.softmax(x), [x], seed=x),
    "layer norm": lambda x: sw.layer_norm(x, x[0], x[1]),
    "moments": lambda x: sw.moments(x, axis=1),
    "mean and variance": lambda x: [sw.mean(x, axis=1), sw.var(x, axis=1)],
    "around a reduction": lambda x: sw.sqrt(sw.sum(x * x, axis=1)),
}


@pytest.mark.parametrize("name", ONE_KERNEL)
def test_stitched_into_one_kernel(compiled, rng, name):
    executable = compiled(ONE_KERNEL[name], normal(rng, 512, 96))
    assert (len(plans.steps(executable)), len(plans.temporaries(executable))) == (1, 0)


def test_bias_and_activation_join_a_product(compiled, rng):
    w, bias, x = normal(rng, 64, 64), normal(rng, 64), normal(rng, 64, 64)
    plain, fused = compiled(lambda x: x @ w, x), compiled(lambda x: sw.relu(x @ w + bias), x)
    assert len(plans.steps(fused)) == len(plans.steps(plain))


def test_an_expensive_producer_is_not_recomputed(compiled, rng):
    executable = compiled(lambda x: (y := sw.erf(x))[:, None] * y, normal(rng, 300))
    assert (plans.operations(executable), len(plans.steps(executable))) == (["erf", "multiply"], 2)


def test_temporaries_share_the_arena(compiled, rng):
    def build(x):
        for _ in range(12):
            x = sw.softmax(x).T
        return x

    x = normal(rng, 256, 256)
    executable = compiled(build, x)
    assert len(plans.temporaries(executable)) >= 11
    assert plans.arena_bytes(executable) <= 3 * x.nbytes


def test_an_elementwise_update_is_written_in_place(compiled_device):
    graph = sw.Graph()
    w, g = graph.variable(np.ones(5000, np.float32)), graph.placeholder(5000)
    step = sw.compile([g], [], updates=sw.sgd_updates([w], [g], 0.25), device=compiled_device)
    step(np.ones(5000, np.float32))
    assert (len(plans.steps(step)), len(plans.temporaries(step))) == (1, 0)
    assert_same(w.value, np.full(5000, 0.75, np.float32))


def test_all_readers_of_a_half_result_see_one_value(compiled_device, rng):
    x = sw.Graph().placeholder(1000, sw.float16)
    y = sw.exp(x)
    outputs = [y, sw.equal(y, sw.max(y)), sw.astype(y, sw.float32)]
    values = normal(rng, 1000, dtype="float16")
    y, is_greatest, wide = map(np.asarray, sw.run({x: values}, outputs, device=compiled_device))
    assert_same(is_greatest, y == y.max())
    assert_same(wide, y.astype(np.float32))
