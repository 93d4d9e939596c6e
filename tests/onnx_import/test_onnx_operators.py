"""Operators against ONNX Runtime, with dynamic extents and the settings that the node cases omit.

A case gives the feeds' shapes in terms of `n`, and runs at three values of it.
"""

import itertools
import logging
import re

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnx_support import assert_agrees, parse
from oracle import assert_close, normal

import stitchwork as sw

SIZES = (5, 8, 11)
CASES = {}


def case(operator, *inputs, opset=21, outputs=1, **attributes):
    """An input is a shape as text, for normal values; a function of `n`; a constant; or None."""
    label = " ".join([operator, *(f"{key}={value}" for key, value in attributes.items())])
    label += f" #{sum(name.startswith(f'{label} #') for name in CASES)}"
    CASES[label] = operator, inputs, opset, outputs, attributes


def weights(*shape):
    return normal(np.random.default_rng(shape), *shape) / 2


def floats(*values):
    return np.array(values, np.float32)


def integers(shape, low, high, dtype=np.int64):
    return lambda n: np.random.default_rng(n).integers(low, high, eval(f"[{shape}]")).astype(dtype)


FAR = 2**63 - 1
case("Reshape", "n, 2, 6", [0, -1, 3])
case("Reshape", "n, 2, 6", lambda n: np.array([0, n % 2 + 1, -1]))
case("Squeeze", "n, 1, 3")
case("Expand", "n, 1", [2, 1, 3])
case("Expand", "n, 1", lambda n: np.array([n % 2 * (n - 1) + 1, n]))
case("Slice", "n, n", [-3, 1], [FAR, -1])
case("Slice", "n, 4", [-1, -100], [-FAR, -200], [0, -1], [-2, -1])
case("Slice", "n, 4", lambda n: np.array([n - 7]), [7], [0])
case("Split", "2, n", axis=1, num_outputs=2, outputs=2)
case("Split", "n + 1", num_outputs=4, outputs=4)
case("CenterCropPad", "n, 2, n", [8, 7], axes=[-1, 0])
case("Clip", "", floats(0.1), floats(0.2))
case("Pad", "n, 4", [1, -1, -2, 2], mode="reflect")
case("Pad", "n, 4", [4, 2], None, [-2], mode="wrap")
case("Pad", "n, 4", lambda n: np.array([7 - n, 0, 1, 2]), "")
case("Flatten", "n, 2, n", axis=-1)
case("Range", np.int64(20), lambda n: np.array(n), np.int64(-4))
case("Range", np.float32(0.5), lambda n: np.array(n, np.float32), np.float32(0.75))
case("Gather", "3, n", integers("2, n", -5, 5), axis=1)
case("GatherElements", "n + 1, n", integers("n, 2", -5, 5), axis=1)
case("GatherND", "2, n, 5, 3", integers("2, n, 2", -5, 5), batch_dims=1)
case("ScatterElements", "n + 1, n", integers("n, 3", -5, 5), "n, 3", axis=1, reduction="add")
case("ScatterND", "n, 3", integers("n, 1", -5, 5), "n, 3", reduction="max")
case("OneHot", integers("n", -5, 9), lambda n: np.array(n), floats(2, 7), axis=0)
case("Compress", "n, 3", integers("n - 1", 0, 2, bool), axis=0)
case("NonZero", integers("2, n", 0, 2))
case("Unique", integers("3 * n, 2", 0, 3), axis=0, sorted=0, outputs=4)
case("Unique", integers("2, n", 0, 4), outputs=4)
case("TopK", integers("3, n", 0, 4), lambda n: np.array([n - 3]), largest=0, outputs=2)
case("ArgMax", integers("3, n", 0, 3, np.float32), axis=1, select_last_index=1)
case("Trilu", "2, n, 6", np.int64(-1))
case("ReverseSequence", "n, 3, 2", lambda n: np.array([n, 1, 4]))
case("ReduceSum", integers("n, 3", -99, 99, np.int32), [0])
case("ReduceL2", "n, 3", lambda n: np.array([n % 2]), keepdims=0)
case("ReduceLogSumExp", lambda n: 1000 * weights(n, 3), [0])
for operator in ("Softmax", "LogSoftmax", "Hardmax"):
    case(operator, "2, n, 3", opset=11)
case("Pow", integers("n", 0, 9), floats(2))
case("Mod", integers("n", -9, 9), [-4])
case("Clip", "n", opset=10, min=-0.5)
case("Det", "2, n, n")
case("Gemm", "3, n", weights(4, 3), weights(4), transA=1, transB=1, alpha=0.5, beta=2.0)
case("Einsum", "2, n, 3", "3, n", "n", equation="bij,jk,k->ib")
case("Einsum", "2, n, n", "1, n, 3", equation="...ii,...ij")

for sliding in ({"auto_pad": "SAME_LOWER"}, {"pads": [2, 0], "dilations": [2]}):
    case("Conv", "2, 4, n", weights(6, 2, 2), weights(6), group=2, strides=[2], **sliding)
for sliding in (
    {"pads": [1, 0], "output_padding": [2]},
    {"pads": [1, 2], "dilations": [2]},
    {"auto_pad": "SAME_UPPER"},
    {"auto_pad": "SAME_LOWER"},
):
    case("ConvTranspose", "2, 4, n", weights(4, 3, 4), weights(6), group=2, strides=[3], **sliding)
ROUNDING_UP = {"kernel_shape": [2, 3], "strides": [3, 2], "pads": [1, 0, 1, 1], "ceil_mode": 1}
case("MaxPool", "1, 2, n, n + 1", outputs=2, **ROUNDING_UP)
case("MaxPool", "2, 2, n, 3, 4", kernel_shape=[2, 2, 2], storage_order=1, outputs=2)
case("MaxPool", "2, 2, n", kernel_shape=[3], strides=[2], auto_pad="SAME_LOWER", outputs=2)
case("AveragePool", "1, 2, n, n + 1", **ROUNDING_UP)
case("AveragePool", "1, 2, n, n + 1", count_include_pad=1, **ROUNDING_UP)
case("LpPool", "1, 2, n", kernel_shape=[3], pads=[1, 1], p=3)
case("Col2Im", "1, 12, 2 * n", lambda n: np.array([n + 1, 4]), [2, 3])
case(
    "DeformConv",
    "1, 4, n, 4",
    weights(2, 2, 2, 2),
    "1, 16, n - 1, 3",
    opset=22,
    group=2,
    offset_group=2,
)

case("LayerNormalization", "2, n, 3", "n, 3", weights(3), axis=1, outputs=3)
case("InstanceNormalization", "2, 3, n", weights(3), weights(3))
case("GroupNormalization", "2, 4, n, 2", weights(4), weights(4), num_groups=2)
case("BatchNormalization", "n, 3", *[weights(3)] * 3, floats(1, 2, 3))
case("LRN", "1, n, 2, 2", size=3, alpha=0.5)

MAPPINGS = [
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
]
for mode, mapping in itertools.product(["nearest", "linear", "cubic"], MAPPINGS):
    method = {"mode": mode, "coordinate_transformation_mode": mapping}
    case("Resize", "1, 2, n, n + 2", None, floats(1, 1, 2, 0.625), **method)
case("Resize", "1, 2, n, 6", None, floats(1, 1, 1.7, 0.7), mode="linear")
for mode in ("linear", "cubic"):
    case(
        "Resize",
        "1, 2, 2 * n, n",
        None,
        None,
        [1, 2, 4, 7],
        mode=mode,
        antialias=1,
        exclude_outside=1,
    )
ONE_ROW = {"mode": "linear", "coordinate_transformation_mode": "pytorch_half_pixel"}
case("Resize", "1, 2, 6, 6", None, None, lambda n: np.array([1, 2, n - 4, n]), **ONE_ROW)
case("Resize", "1, 2, n, 7", None, None, [9, 9], axes=[2, 3], keep_aspect_ratio_policy="not_larger")
case("Resize", "1, 2, n, 4", floats(), floats(1, 1, 3, 3), opset=11, nearest_mode="floor")
CROP = {"mode": "linear", "coordinate_transformation_mode": "tf_crop_and_resize"}
case("Resize", "1, 2, n, 6", floats(0, 0, -0.3, 0.2, 1, 1, 0.8, 1.4), None, [1, 2, 6, 4], **CROP)
case("Upsample", "1, 2, n, 3", floats(1, 1, 2, 3), opset=9, mode="linear")
for mode, padding, aligned in itertools.product(
    ["nearest", "linear", "cubic"], ["zeros", "border", "reflection"], [0, 1]
):
    method = {"mode": mode, "padding_mode": padding, "align_corners": aligned}
    case("GridSample", "2, 2, n, 4", "2, 3, n, 2", **method)
case("GridSample", "1, 2, n, 4, 3", "1, 2, n, 2, 3", padding_mode="reflection")


def regions(n):
    starts = np.random.default_rng(n).uniform(-2, 4, (n, 2))
    return np.hstack([starts, starts + np.arange(1, 2 * n + 1).reshape(n, 2) / 2]).astype("f")


for method in ({}, {"mode": "max", "sampling_ratio": 2}, {"opset": 11, "spatial_scale": 0.5}):
    case(
        "RoiAlign",
        "2, 3, n, 9",
        regions,
        integers("n", 0, 2),
        output_height=2,
        output_width=3,
        **method,
    )
case("NonMaxSuppression", "2, 4 * n, 4", "2, 3, 4 * n", [6], floats(0.1), floats(-0.5))
case("NonMaxSuppression", "1, n, 4", "1, 1, n", [6], floats(0.1), floats(99))

case("DFT", "2, n, 1", onesided=1)
case("DFT", "n, 3, 2", np.int64(8), np.int64(0), inverse=1)
case("STFT", "2, 4 * n, 1", np.int64(3), weights(8))

SCALES, ZEROS = floats(0.02, 0.1, 0.5), np.int8([-3, 0, 100])
case("QuantizeLinear", "n, 3", SCALES, ZEROS)
case("DequantizeLinear", integers("3, n", -128, 128, np.int8), SCALES, ZEROS, axis=0)
case("DequantizeLinear", integers("n, 8", -9, 9, np.int8), "n, 3", block_size=3)
case("DynamicQuantizeLinear", "n, 9", outputs=3)
case("MatMulInteger", integers("n, 999", 0, 256, np.uint8), integers("999, 3", 0, 256, np.uint8))
case(
    "ConvInteger",
    integers("1, 2, n, 4", 0, 256, np.uint8),
    np.uint8(9 * abs(weights(3, 2, 2, 2))),
    np.uint8(7),
    pads=[1] * 4,
)

case("Attention", "2, 4, n, 8", "2, 2, n + 2, 8", "2, 2, n + 2, 4", "n, n + 2", opset=23)
case(
    "Attention",
    *["2, 3, 16"] * 3,
    None,
    *["2, 2, n, 8"] * 2,
    opset=23,
    outputs=3,
    is_causal=1,
    q_num_heads=2,
    kv_num_heads=2,
)
case(
    "RotaryEmbedding",
    "1, 2, n, 8",
    weights(12, 4),
    weights(12, 4),
    integers("1, n", 0, 12),
    opset=23,
)


def recurrent(operator, gates, direction, **attributes):
    sides, states = 1 + (direction == "bidirectional"), 1 + (operator == "LSTM")
    matrices = weights(sides, gates * 4, 3), weights(sides, gates * 4, 4), weights(sides, gates * 8)
    rest = [lambda n: np.int32([n, 1, 3]), *[f"{sides}, 3, 4"] * states]
    rest += [weights(sides, 12)] if operator == "LSTM" else []
    attributes |= {"direction": direction, "hidden_size": 4, "outputs": 1 + states}
    case(operator, "n, 3, 3", *matrices, *rest, **attributes)


recurrent("RNN", 1, "bidirectional", activations=["Relu", "Softsign"])
recurrent("GRU", 3, "reverse", clip=0.7)
recurrent("GRU", 3, "bidirectional", linear_before_reset=1)
recurrent("LSTM", 4, "bidirectional")
recurrent("LSTM", 4, "reverse", input_forget=1, clip=0.7)
PARAMETERS = {"activation_alpha": [0.3, 0.1], "activation_beta": [0.4]}
recurrent("LSTM", 4, "forward", activations=["HardSigmoid", "Tanh", "LeakyRelu"], **PARAMETERS)


def build(name, rng):
    """The model, and the feeds for each size. Extents that change between them are dynamic."""
    operator, inputs, opset, outputs, attributes = CASES[name]
    names = ["" if x is None else f"x{k}" for k, x in enumerate(inputs)]
    given = {name: x for name, x in zip(names, inputs, strict=True) if name}
    fed = {name: x for name, x in given.items() if isinstance(x, str) or callable(x)}
    all_feeds = [
        {k: x(n) if callable(x) else normal(rng, *eval(f"[{x}]", {"n": n})) for k, x in fed.items()}
        for n in SIZES
    ]
    declared = []
    for key, x in all_feeds[0].items():
        shape = [
            a if a == b else None for a, b in zip(x.shape, all_feeds[1][key].shape, strict=True)
        ]
        code = helper.np_dtype_to_tensor_dtype(x.dtype)
        declared.append(helper.make_tensor_value_info(key, code, shape))
    results = [f"y{k}" for k in range(outputs)]
    graph = helper.make_graph(
        [helper.make_node(operator, names, results, **attributes)],
        operator,
        declared,
        [onnx.ValueInfoProto(name=name) for name in results],
        [numpy_helper.from_array(np.asarray(x), k) for k, x in given.items() if k not in fed],
    )
    opsets = [helper.make_opsetid("", opset)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), all_feeds


@pytest.mark.parametrize("name", CASES)
def test_operator_agrees_with_onnx_runtime(compiled_device, rng, name):
    model, all_feeds = build(name, rng)
    assert_agrees(model, compiled_device, *all_feeds)


@pytest.mark.parametrize("name", [name for name in CASES if re.match("RNN|GRU|LSTM", name)])
def test_recurrent_layers_get_the_fused_kernel(caplog, rng, name):
    caplog.set_level(logging.INFO, "stitchwork")
    model, (feeds, *_) = build(name, rng)

    sw.from_onnx(model).compile("reference")(**feeds)

    assert "compiled" in caplog.text
    assert "plain loop" not in caplog.text


def test_a_vector_of_sizes_need_not_declare_its_length(device, rng):
    model = parse(
        'g (float[1, 1, 2, 3] x, int64[K] sizes) => (y) { y = Resize (x, "", "", sizes) }'
    )
    x = normal(rng, 1, 1, 2, 3)
    assert_close(sw.from_onnx(model).compile(device)(x, [1, 1, 4, 3])[0], x.repeat(2, axis=2))


def test_gemm_takes_any_rank_since_opset_29(device, rng):
    b, stack, vector = normal(rng, 3, 2), normal(rng, 2, 3, 1), normal(rng, 3)
    for declared, a, expected in [("", stack, stack.mT @ b), ("3", vector, vector @ b)]:
        model = parse(f"g (float[{declared}] a) => (y) {{ y = Gemm <transA = 1> (a, b) }}", 29, b=b)
        assert_close(sw.from_onnx(model).compile(device)(a)[0], expected)


def test_the_values_of_attention_may_have_a_type_of_their_own(device, rng):
    q, v = normal(rng, 1, 1, 3, 4), normal(rng, 1, 1, 3, 2).astype(np.float16)
    model = sw.from_onnx(parse("g () => (y) { y = Attention (q, q, v) }", 23, q=q, v=v))
    scores = np.exp(q @ q.mT / 2)
    assert_close(model.compile(device)()[0], scores / scores.sum(-1, keepdims=True) @ v)


def test_center_crop_pad_takes_int32(device):
    model = parse("g (float[5] x) => (y) { y = CenterCropPad (x, size) }", size=np.int32([2]))
    assert sw.from_onnx(model).compile(device)([0, 1, 2, 3, 4])[0].tolist() == [1, 2]


def test_padding_may_wrap_more_than_once(device):
    text = 'g (float[N] x) => (y) { y = Pad <mode = "wrap"> (x, pads) }'
    model, x = sw.from_onnx(parse(text, pads=np.int64([7, 4]))), floats(1, 2, 3)
    assert_close(model.compile(device)(x)[0], np.pad(x, (7, 4), mode="wrap"))
