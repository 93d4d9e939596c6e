"""The operators that ONNX Runtime's quantizers write, against ONNX Runtime."""

import numpy as np
import pytest
from onnx_support import assert_agrees, parse
from oracle import normal

# With these scales no result lies near a tie, where engines round differently.
PARAMETERS = {
    "s": np.float32(0.0213),
    "t": np.float32(0.0371),
    "z": np.uint8(120),
    "o": np.uint8(90),
    "fine": np.float32(1 / 256),
    "zero": np.uint8(0),
    "columns": np.float32([0.0013, 0.0021]),
    "zeros": np.uint8([100, 140]),
    "w": np.uint8([[3, 200, 90, 140], [255, 0, 17, 130]]),
    "bias": np.int32([500, -9000]),
    "c": np.array([True, False, False, True]),
}


@pytest.mark.parametrize(
    ("shape", "node"),
    [
        ((3, 4), "DequantizeLinear (x, s, z)"),
        ((2, 4), "QLinearAdd (x, s, z, w, t, o, t, z)"),
        ((2, 4), "QLinearMul (x, s, z, w, s, o, t, z)"),
        ((3, 4), "QLinearSigmoid (x, s, z, fine, zero)"),
        ((3, 4), "QLinearLeakyRelu <alpha = 0.3> (x, s, z, t, o)"),
        ((2, 2, 4), "QLinearSoftmax <opset = 11, axis = 1> (x, s, z, fine, zero)"),
        ((2, 4), "QLinearWhere (c, x, s, z, w, t, o, t, z)"),
        ((3, 4), "QLinearConcat <axis = 0> (t, z, x, s, z, w, t, o)"),
        ((1, 2, 3, 4), "QLinearAveragePool <kernel_shape = [2, 2]> (x, s, z, t, o)"),
        ((1, 2, 3, 4), "QLinearGlobalAveragePool <channels_last = 1> (x, s, z, t, o)"),
        ((3, 4), "QGemm <transB = 1> (x, s, z, w, columns, zeros, bias, t, o)"),
        ((4, 3), "QGemm <transA = 1, transB = 1, alpha = 0.5> (x, s, z, w, t, o)"),
    ],
)
def test_operator_on_codes(compiled_device, shape, node):
    model = parse(f"g (uint8{list(shape)} x) => (y) {{ y = com.microsoft.{node} }}", **PARAMETERS)
    x = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    assert_agrees(model, compiled_device, {"x": x})


@pytest.mark.parametrize(
    ("bits", "depth", "rest"), [(4, 48, ""), (4, 40, ', z, "", b'), (8, 40, "")]
)
def test_product_with_packed_weights(compiled_device, rng, bits, depth, rest):
    attributes = f"<K = {depth}, N = 5, block_size = 16, bits = {bits}>"
    model = parse(
        f"""g (float[2, {depth}] x) => (y) {{
            y = com.microsoft.MatMulNBits {attributes} (x, w, s{rest})
        }}""",
        w=rng.integers(0, 256, (5, 3, 2 * bits), np.uint8),
        s=normal(rng, 5, 3) / 2**bits,
        z=rng.integers(0, 256, (5, 2), np.uint8),
        b=normal(rng, 5),
    )
    assert_agrees(model, compiled_device, {"x": normal(rng, 2, depth)})
