"""Narrow codes, and the matmuls that read them. The ops' values are in `op_cases/`."""

import numpy as np
import pytest
from oracle import HALVES, assert_close, assert_same, normal, run
from plans import foldings, operations, plans, temporaries

import stitchwork as sw
from stitchwork.loops.dtypes import value_range

NARROW = [sw.int2, sw.uint2, sw.int4, sw.uint4]


def codes(rng, dtype, *shape):
    """Narrow ones have noise in the bits that they do not use."""
    return rng.integers(0, 256, shape, np.uint8).view(dtype.numpy)


def values(q):
    bits, number = sw.Graph().constant(q).dtype.bits, q.view(np.uint8).astype(np.int64)
    sign = 2 ** (bits - 1) if q.dtype.name.startswith("int") else 0
    return ((number % 2**bits ^ sign) - sign).astype(np.float64)


def repeated(parameter, shape):
    for axis, extent in enumerate(shape):
        parameter = parameter.repeat(extent // parameter.shape[axis], axis)
    return parameter.astype(np.float64)


def affine(rng, graph, code_type, shape, groups, zero_type=None, dtype="float32"):
    """Constant weights, and their values."""
    q, scale = codes(rng, code_type, *shape), normal(rng, *groups, dtype=dtype)
    zero, shift = 0, 0
    if zero_type is code_type:
        zero = codes(rng, code_type, *groups)
        shift = repeated(values(zero), shape)
    elif zero_type:
        zero = normal(rng, *groups, dtype=zero_type)
        shift = repeated(zero, shape)
    weights = sw.dequantize(graph.constant(q), scale, zero)
    return weights, repeated(scale, shape) * (values(q) - shift)


def lookup(rng, graph, code_type, shape, groups, dtype="float32"):
    q, table = codes(rng, code_type, *shape), normal(rng, *groups, 2**code_type.bits, dtype=dtype)
    expected = np.take_along_axis(repeated(table, shape), values(q).astype(int)[..., None], 2)
    return sw.dequantize_lookup(graph.constant(q), table), expected[..., 0]


def kept_bytes(executable):
    return sum(np.asarray(x).nbytes for f in set(foldings(executable)) for x in f.values.values())


def largest_temporary(executable):
    return max((x.size * x.dtype.itemsize for x in temporaries(executable)), default=0)


def transposed(pair):
    return tuple(x.T for x in pair)


FORMS = {
    "by column": lambda *a, **k: affine(*a, sw.int8, (1203, 37), (1, 37), **k),
    "transposed groups": lambda *a, **k: transposed(
        affine(*a, sw.int4, (70, 1280), (70, 10), sw.int4, **k)
    ),
    "odd blocks": lambda *a, **k: affine(*a, sw.uint8, (57, 45), (3, 9), "float32", **k),
    "two bits": lambda *a, **k: affine(*a, sw.int2, (200, 3), (2, 1), **k),
    "tables": lambda *a, **k: transposed(lookup(*a, sw.uint4, (64, 150), (2, 3), **k)),
    "a short table": lambda *a, **k: lookup(*a, sw.uint2, (90, 21), (1, 1), **k),
    "a long table": lambda *a, **k: lookup(*a, sw.uint8, (90, 21), (1, 1), **k),
    "by row": lambda *a, **k: affine(*a, sw.uint4, (50, 24), (50, 2), sw.uint4, **k),
}


@pytest.mark.parametrize(
    ("rows", "dtype"), [(1, "float32"), (7, "float32"), (3, HALVES[0]), (21, HALVES[1])]
)
def test_products_of_every_form(compiled_device, rng, rows, dtype):
    graph, feeds, outputs, expected = sw.Graph(), {}, [], {}
    for name, form in FORMS.items():
        weights, matrix = form(rng, graph, dtype=dtype)
        x, bias = normal(rng, rows, len(matrix), dtype=dtype), normal(rng, 1, dtype=dtype)
        feeds[tensor := graph.placeholder(x.shape, dtype)] = x
        outputs.append(tensor @ weights + bias.repeat(matrix.shape[1]))
        expected[name] = x.astype(np.float64) @ matrix + float(bias[0])
    for name, y in zip(FORMS, sw.run(feeds, outputs, device=compiled_device), strict=True):
        assert_close(y, expected[name], name)


def test_few_rows_read_packed_codes_and_many_keep_no_floats(compiled_device, rng):
    graph = sw.Graph()
    weights, matrix = affine(rng, graph, sw.int4, (96, 512), (96, 4))
    x, residual = graph.placeholder((None, 512)), graph.placeholder((None, 96))
    y = sw.relu(x @ weights.T + residual)
    executable = sw.compile([x, residual], [y], device=compiled_device)

    def check(rows):
        a, b = normal(rng, rows, 512), normal(rng, rows, 96)
        assert_close(executable(a, b)[0], np.maximum(a @ matrix.T + b, 0))

    for rows in (2, 5, 64, 1):
        check(rows)
        assert "quantizedmatmul" in operations(executable)
        assert not temporaries(executable)
        assert kept_bytes(executable) == matrix.size // 2 + 96 * 4 * 4
    assert len(plans(executable)) == 3
    check(65)
    assert "quantizedmatmul" not in operations(executable)
    assert kept_bytes(executable) == 0


def test_a_table_of_embeddings_stays_in_codes(compiled_device, rng):
    graph, picks = sw.Graph(), np.array([3, 99, 3])
    weights, matrix = affine(rng, graph, sw.int4, (100, 128), (100, 2))
    tokens = graph.placeholder((3,), sw.int64)
    embedded = sw.gather(2 * weights, tokens)
    executable = sw.compile([tokens], [embedded, embedded @ weights.T], device=compiled_device)
    rows, scores = executable(picks)
    assert_close(rows, 2 * matrix[picks])
    assert_close(scores, 2 * matrix[picks] @ matrix.T)
    assert max(kept_bytes(executable), largest_temporary(executable)) < matrix.size


@pytest.mark.parametrize(("columns", "dtype"), [(4099, "float16"), (8195, "float32")])
def test_wide_products(compiled_device, rng, columns, dtype):
    graph, x = sw.Graph(), normal(rng, 9, 48, dtype=dtype)
    # With these scales, halves hold the weights exactly.
    q, scale = codes(rng, sw.uint4, 48, columns), rng.integers(1, 64, columns).astype(dtype) / 64
    y = sw.relu(graph.constant(x) @ sw.dequantize(graph.constant(q), scale, 3))
    expected = np.maximum(x @ (scale * (values(q) - 3)), 0)
    assert_close(sw.run({}, [y], device=compiled_device)[0], expected)


def test_codes_on_the_left_and_in_a_variable(compiled_device, rng):
    graph, x = sw.Graph(), normal(rng, 40)
    w, fed = graph.variable(codes(rng, sw.int4, 9, 40)), graph.placeholder((40,))
    executable = sw.compile([fed], [sw.dequantize(w, 0.5, 1) @ fed], device=compiled_device)
    assert "quantizedmatmul" in operations(executable)
    for _ in range(2):
        q = codes(rng, sw.int4, 9, 40)
        sw.run({}, [], updates=[w.assign(graph.constant(q))], device=compiled_device)
        assert_close(executable(x)[0], 0.5 * (values(q) - 1) @ x)


@pytest.mark.parametrize("rows", [1, 6])
def test_a_loop_is_handed_fed_codes(compiled_device, rng, rows):
    q, scale = codes(rng, sw.int4, 128, 128)[::-2, 1::2], normal(rng, 64, 2) / 40
    graph, x = sw.Graph(), normal(rng, rows, 64)
    inputs = [graph.placeholder(a.shape, a.dtype) for a in (x, q, scale)]
    trips, weights = graph.placeholder((), sw.int32), sw.dequantize(*inputs[1:]).T

    def body(trip, h):
        return sw.cond(trip < 2, lambda: h @ weights, lambda: -h)

    executable = sw.compile(
        [trips, *inputs], [sw.for_loop(trips, body, inputs[0])], device=compiled_device
    )
    matrix = (repeated(scale, q.shape) * values(q)).T
    assert_close(executable(3, x, q, scale)[0], -x @ matrix @ matrix)
    assert largest_temporary(executable) <= q.size


def test_fed_codes_of_changing_sizes(compiled_device, rng):
    graph = sw.Graph()
    x, q, scale = (graph.placeholder((None, None), t) for t in (sw.float32, sw.uint4, sw.float32))
    executable = sw.compile([x, q, scale], [x @ sw.dequantize(q, scale, 8)], device=compiled_device)
    for rows, length, groups, columns in [
        (5, 32, 2, 16),
        (6, 40, 3, 21),
        (9, 17, 5, 50),
        (8, 3, 2, 2),
    ]:
        a, s = normal(rng, rows, length * groups), normal(rng, groups, columns)
        w = codes(rng, sw.uint4, length * groups, columns)
        assert_close(executable(a, w, s)[0], a @ (repeated(s, w.shape) * (values(w) - 8)))
    assert len(plans(executable)) == 2


def test_quantize_saturates_and_rounds_to_even(device):
    x = np.array([np.nan, np.inf, -np.inf, 1e30, -0.5, 0.5, 1.5, -2.5, 6.5, 300], np.float32)
    types = [*NARROW, sw.int8, sw.uint8, sw.int16, sw.uint32]
    results = run(device, lambda x: [sw.quantize(x, 1, 1, dtype=t) for t in types], x)
    for dtype, result in zip(types, results, strict=True):
        expected = np.nan_to_num(np.clip(np.rint(x.astype(np.float64)) + 1, *value_range(dtype)))
        assert_same(result, expected.astype(np.int64).astype(dtype.numpy), str(dtype))


@pytest.mark.parametrize("dtype", [sw.int4, sw.uint2])
def test_narrow_types_take_views_casts_loops_and_packages(device, rng, tmp_path, dtype):
    q, graph = codes(rng, dtype, 3, 10)[:, ::-2], sw.Graph()
    wide = np.array([-300, -9, -2, 0, 1, 7, 21], np.int32)
    x, trips = graph.placeholder(q.shape, dtype), graph.placeholder((), sw.int32)
    constant, variable, v = graph.constant(q), graph.variable(q), values(q)
    low, high = value_range(dtype)
    table = [
        (x, v),
        (constant, v),
        (sw.concat([x, variable[::-1]], axis=1).T, np.hstack([v, v[::-1]]).T),
        (sw.gather(x, graph.constant([2, 5])), [v[2], 0 * v[2]]),
        (sw.where(trips > 5, x, high), np.full(v.shape, high)),
        (sw.for_loop(trips, lambda _, y: sw.flip(y, axis=1), x), v[:, ::-1]),
        (sw.astype(x, sw.float16), v),
        (sw.astype(x, sw.int64), v),
        (sw.astype(x, sw.bool), v != 0),
        (sw.astype(x, sw.uint4), v % 16),
        (sw.astype(graph.constant(wide), dtype), (wide - low) % 2**dtype.bits + low),
        (sw.astype(graph.constant(wide + 0.5), dtype), np.trunc(wide + 0.5).clip(low, high)),
    ]
    outputs, updates = [y for y, _ in table], [variable.assign(sw.flip(variable, axis=0))]
    sw.compile([x, trips], outputs, updates=updates, device="reference").save(tmp_path / "codes")
    executable = sw.load(tmp_path / "codes", device=device)
    for number, (result, (y, expected)) in enumerate(zip(executable(q, 3), table, strict=True)):
        assert result.dtype is y.dtype
        assert_same(np.asarray(result).astype(float), np.array(expected, float) + 0, str(number))
    assert_same(np.asarray(executable(q, 3)[2]).astype(float), np.hstack([v, v]).T)


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda x, q: sw.quantize(q, 1), sw.DTypeError, "needs a float type"),
        (lambda x, q: sw.quantize(x, 1, dtype=sw.int64), sw.DTypeError, "2 to 32 bits"),
        (lambda x, q: sw.dequantize(x, 1), sw.DTypeError, "codes must be integers"),
        (lambda x, q: sw.dequantize(q, q), sw.DTypeError, "scale must have a float type"),
        (lambda x, q: sw.dequantize(q, 1, dtype=sw.int8), sw.DTypeError, "result must have a"),
        (lambda x, q: sw.quantize(x, 1, q), sw.DTypeError, "zero point must be int8 or"),
        (lambda x, q: sw.dequantize(q, x[:, :4]), sw.ShapeError, "4 groups along axis 1"),
        (lambda x, q: sw.dequantize(q, x[0, :0]), sw.ShapeError, "0 groups along axis 1"),
        (lambda x, q: sw.dequantize(q, x[None]), sw.ShapeError, "along 3 axes, but x has 2"),
        (lambda x, q: sw.dequantize(q, x, axis=0), sw.ShapeError, "a number or a vector"),
        (lambda x, q: sw.dequantize(q, 1, axis=2), sw.ShapeError, "out of range"),
        (lambda x, q: sw.dequantize_lookup(x, x), sw.DTypeError, "uint2, uint4 or uint8"),
        (lambda x, q: sw.dequantize_lookup(q, x), sw.ShapeError, r"shape \[..., 16\]"),
        (lambda x, q: sw.dequantize_lookup(q, x[0], axis=0), sw.ShapeError, "16, length"),
        (lambda x, q: q + q, sw.DTypeError, "uint4; convert with sw.astype"),
    ],
)
def test_mistakes(build, error, message):
    graph = sw.Graph()
    with pytest.raises(error, match=message):
        build(graph.placeholder((4, 6)), graph.placeholder((4, 6), sw.uint4))
