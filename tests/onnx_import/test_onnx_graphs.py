"""An imported model is an ordinary graph."""

import numpy as np
import pytest
import torch
from onnx import helper
from onnx_support import assert_agrees, parse
from oracle import assert_close, normal
from torch.nn import functional

import stitchwork as sw
from stitchwork.onnx import backend

NETWORK = """g (float[N, 2, 4, 4] x) => (float[N, 3] logits) {
    larger = Resize (x, "", scales)
    filtered = Conv (larger, filters)
    normalized = BatchNormalization (filtered, gamma, beta, mean, variance)
    active = Mul (normalized, gain)
    pooled = GlobalMaxPool (active)
    features = Flatten (pooled)
    logits = Gemm <transB = 1> (features, head)
}"""


@pytest.fixture
def weights(rng):
    shapes = {"filters": (4, 2, 3, 3), "gamma": (4,), "beta": (4,), "mean": (4,), "head": (3, 4)}
    fixed = {
        "scales": np.float32([1, 1, 2, 2]),
        "variance": np.float32([1, 2, 3, 4]),
        "gain": np.float32(2),
    }
    return {name: normal(rng, *shape) for name, shape in shapes.items()} | fixed


def test_weights_become_variables_that_train(compiled_device, rng, weights, tmp_path):
    images, labels = normal(rng, 5, 2, 4, 4), np.eye(3, dtype=np.float32)[[0, 1, 2, 0, 1]]
    w = {name: torch.tensor(x, dtype=torch.float64) for name, x in weights.items()}
    trained = [w[name].requires_grad_() for name in ("filters", "gamma", "beta", "head")]
    y = functional.conv2d(
        functional.interpolate(torch.tensor(images).double(), scale_factor=2), w["filters"]
    )
    y = 2 * functional.batch_norm(y, w["mean"], w["variance"], w["gamma"], w["beta"])
    functional.cross_entropy(y.amax((2, 3)) @ w["head"].T, torch.tensor(labels).double()).backward()

    model = sw.from_onnx(parse(NETWORK, **weights), variables=True)
    loss = sw.softmax_cross_entropy(model.outputs[0], model.graph.constant(labels))
    updates = sw.sgd_updates(model.variables, sw.gradients(loss, model.variables), 0.1)
    sw.compile(model.inputs, [loss], updates=updates, device="reference").save(tmp_path / "step")
    step = sw.load(tmp_path / "step", device=compiled_device)
    step(x=images)

    assert [v.name for v in step.variables] == ["filters", "gamma", "beta", "head"]
    for variable, expected in zip(step.variables, trained, strict=True):
        assert_close(variable.value, (expected - 0.1 * expected.grad).detach(), variable.name)


def test_variables_may_be_named(weights):
    model = parse(NETWORK, **weights)
    assert sw.from_onnx(model).variables == ()
    assert [v.name for v in sw.from_onnx(model, variables=["head", "gain"]).variables] == [
        "gain",
        "head",
    ]
    with pytest.raises(sw.OnnxError, match=r"no initializers named \['tail'\]"):
        sw.from_onnx(model, variables=["head", "tail"])
    with pytest.raises(sw.OnnxError, match="a list of names"):
        sw.from_onnx(model, variables="head")


def test_statistics_stay_constants_behind_copies_casts_and_functions():
    model = parse(
        """g (float[N, 2] x) => (y) {
            copy = Identity (mean)
            wide = Cast <to = 1> (variance)
            y = local.Norm (x, gamma, beta, copy, wide)
        }
        <domain: "local", opset_import: ["": 21]>
        Norm (x, g, b, m, v) => (y) { y = BatchNormalization (x, g, b, m, v) }""",
        **dict.fromkeys(("gamma", "beta", "mean"), np.ones(2, np.float32)),
        variance=np.ones(2, np.float16),
    )
    assert [v.name for v in sw.from_onnx(model, variables=True).variables] == ["gamma", "beta"]


def test_inner_tensors_are_found_by_name(device, rng, weights):
    model, images = sw.from_onnx(parse(NETWORK, **weights)), normal(rng, 1, 2, 4, 4)

    (larger,) = sw.run({model.inputs[0]: images}, [model.tensors["larger"]], device=device)

    assert isinstance(model, sw.OnnxModel)
    assert repr(model) == "<OnnxModel {'x': float32[?, 2, 4, 4]} -> {'logits': float32[?, 3]}>"
    assert_close(larger, images.repeat(2, 2).repeat(2, 3))


HEADS = """g (float[{}, 12] x) => (float[] y) {{
    shape = Shape (x)
    rows = Gather (shape, zero)
    width = Gather (shape, one)
    real = Cast <to = 1> (width)
    third = Div (real, three)
    rounded = Floor (third)
    each = Cast <to = 7> (rounded)
    parts = Unsqueeze (each, first)
    lead = Unsqueeze (rows, first)
    sizes = Concat <axis = 0> (lead, rest, parts)
    heads = Reshape (x, sizes)
    places = Range (zero, rows, one)
    y = Gather (heads, places)
}}"""


def heads(rows):
    scalars = {"zero": np.int64(0), "one": np.int64(1), "three": np.float32(3)}
    return parse(HEADS.format(rows), first=[0], rest=[-1], **scalars)


def test_shape_arithmetic_costs_a_run_nothing(compiled_device, rng, compiles):
    assert sw.from_onnx(heads(5)).outputs[0].shape == (5, 3, 4)

    feeds = [{"x": normal(rng, n, 12)} for n in (2, 3, 50, 7)]
    executable = assert_agrees(heads("N"), compiled_device, *feeds)

    assert compiles() == 2
    assert len(executable.explain().steps) == 1


def test_random_operators_draw_anew_and_follow_their_seed(device):
    model = parse(
        """g (float[N] x) => (float[] a, double[] b, int32[] c) {
            a = RandomNormalLike <mean = 3.0, scale = 2.0, seed = 1.0> (x)
            b = RandomUniform <shape = [9000], low = -1.0, high = 5.0, dtype = 11, seed = 2.0> ()
            c = Multinomial <sample_size = 9000, seed = 3.0> (logits)
        }""",
        logits=np.log(np.float32([[1, 6, 3]])),
    )
    first, second = (sw.from_onnx(model).compile(device) for _ in range(2))
    a, b, c = map(np.asarray, first(x := np.zeros(9000, np.float32)))

    np.testing.assert_allclose([a.mean(), a.std(), b.min(), b.max()], [3, 2, -1, 5], atol=0.1)
    np.testing.assert_allclose(np.bincount(c[0]) / 9000, [0.1, 0.6, 0.3], atol=0.03)
    assert np.array_equal(second(x)[0], a)
    assert not np.array_equal(first(x)[0], a)


def test_the_backend_interface(compiled_device):
    model = parse("g (float[2] a, float[2] b) => (float[2] y) { y = Sub (a, b) }")
    a, b, device = np.float32([5, 7]), np.float32([1, 2]), compiled_device.upper()

    assert backend.run_model(model, [a, b], device)["y"].tolist() == [4, 5]
    assert backend.prepare(model, device).run({"b": b, "a": a})[0].tolist() == [4, 5]
    clip = helper.make_node("Clip", ["x", "", "high"], ["y"])
    assert backend.run_node(clip, [a, np.float32(6)], device, opset_version=13).y.tolist() == [5, 6]
    assert backend.supports_device(device) and not backend.supports_device("TPU")
    assert backend.is_compatible(model, device)
    assert not backend.is_compatible(parse("g (float x) => (float y) { y = Unknown (x) }"))
