"""`sw.jit`, `sw.grad` and `sw.value_and_grad`."""

import copy
import functools
import gc
import inspect
import math
import pickle
import threading
import weakref
from collections import OrderedDict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pytest
import torch
from oracle import assert_close, assert_same, normal

import stitchwork as sw


class Layer(NamedTuple):
    weights: Any
    bias: Any


@pytest.fixture(autouse=True)
def on_the_device(device, monkeypatch):
    monkeypatch.setenv("STITCHWORK_DEVICE", device)


@pytest.fixture
def traces():
    """`traces(f)` is `f`, and counts its calls in `traces.count`."""

    def counted(function):
        @functools.wraps(function)
        def counting(*args, **kwargs):
            counted.count += 1
            return function(*args, **kwargs)

        return counting

    counted.count = 0
    return counted


def floats(*values):
    return np.array(values, np.float32)


def test_arguments_and_results_nest(rng):
    @sw.jit
    def model(layers, x, *, scale):
        """Some layers."""
        for layer in layers["hidden"]:
            x = sw.tanh(x @ layer.weights + layer.bias)
        return {"y": [x * scale, None], "rest": (layers["hidden"][0], OrderedDict(label="tanh"))}

    (w, v), b, x = normal(rng, 2, 3, 3), normal(rng, 3), normal(rng, 4, 3)
    layers = {"hidden": [Layer(w.T, sw.to_device(b)), Layer(torch.tensor(v), b)]}

    result = model(layers, x, scale=np.array(2, np.float32))

    (y, nothing), (first, labels) = result["y"], result["rest"]
    assert isinstance(y, sw.Array) and nothing is None and type(result["y"]) is list
    assert type(labels) is OrderedDict and labels == {"label": "tanh"}
    assert_close(y, 2 * np.tanh(np.tanh(x @ w.T + b) @ v + b))
    assert_same(first.weights, w.T)
    assert (model.__name__, model.__doc__) == ("model", "Some layers.")
    assert list(inspect.signature(model).parameters) == ["layers", "x", "scale"]


def test_it_is_traced_once_for_each_type_and_rank(traces):
    square = sw.jit(traces(lambda x: x * x))

    for x in 2 * [floats(2, 3), np.int8([2, 3]), floats(2, 3)[None], np.float16([2, 3])]:
        assert_same(square(x), x * x)
    assert traces.count == 4


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_numbers_are_fed_and_take_a_float_tensors_type(dtype, traces, compiles):
    def function(x, rate, n, clip):
        return clip(x * (1 - rate) + 1 / n, -n, rate * 30) - 2**-2 * x * n**-1

    x, jitted = np.array([-90, 0.3, 1, 90], dtype), sw.jit(traces(function), static="clip")

    for rate, n in [(0.1, 3), (0.7, 7), (1 / 3, 10)]:
        result = jitted(x, rate, n, sw.clip)
        assert result.dtype.name == dtype
        assert_close(result, function(x.astype(np.float64), rate, n, np.clip))
    assert traces.count == compiles() == 1


@pytest.mark.parametrize(
    ("x", "number"),
    [
        (np.uint8([1, 200]), 7),
        (np.int64([1, -5]), 2**40 + 1),
        (np.uint64([1, 5]), 2**63 + 1),
        (floats(1, 2), 2**40),
        (floats(1, 2), np.float64(0.5)),
        (np.float64([1, 2]), 0.1),
        (np.float64([1, 2]), np.int16(3)),
    ],
)
def test_a_number_adds_to_an_array_as_a_literal_does(x, number):
    literal = number.item() if isinstance(number, np.generic) else number

    for result in sw.jit(lambda x, n: (x + n, n + x, sw.add(n, x)))(x, number):
        assert_same(result, x + literal)


def test_numbers_among_themselves_mean_what_they_do_in_python():
    def function(n, m, rate):
        return n / m, n // m, -n % m, n * 0.5, 2**m, n > 6.5, abs(m - n) * rate

    results = sw.jit(function)(7, 2, 0.25)

    assert tuple(y.item() for y in results) == function(7, 2, 0.25)
    assert [y.dtype for y in results[:2]] == [sw.float32, sw.int32]
    assert sw.jit(lambda rate: sw.astype(rate, sw.float64))(0.1).item() == 0.1
    assert_close(sw.jit(sw.sqrt)(2), math.sqrt(2))


def test_bit_operators_among_numbers_mean_what_they_do_in_python():
    def function(n, m):
        return (1 << m) >> n, n >> 2 * m, -n >> 2 * m, n & m, n | 8, 5 ^ n, ~n, +n

    assert tuple(y.item() for y in sw.jit(function)(33, 40)) == function(33, 40)


@pytest.mark.parametrize(
    ("function", "good", "result", "bad", "message"),
    [
        (lambda x, n: x + n, 126, 127, 128, "add: 128 is not a value of int8"),
        (lambda x, n: sw.astype(x, sw.uint8) * n, 255, 255, -1, "-1 is not a value of uint8"),
        (lambda x, n: x < 2 * n - 200, 101, True, 200, "200 is not a value of int8"),
        (lambda x, n: sw.clip(x, n - 1, n), 5, 4, 300, "299 is not a value of int8"),
        (lambda x, n: sw.cond(x < 0, lambda: x, lambda: n + 1), 5, 6, 127, "128 is not a"),
        (lambda x, n: sw.cond(x, lambda: n * n, lambda: n), 5, 25, 2**16, "not a value of int32"),
        (lambda x, n: sw.for_loop((x, n), lambda i, y: y + i, x), 4, 7, 260, "260 is not a"),
        (lambda x, n: n * n, 5, 25, 10**5, "10000000000 is not a value of int32"),
        (lambda x, n: n**3 * 1.0, 2**20, 2**60, 2**21, "not a value of int64"),
        (lambda x, n: 2**n * 1.0, 40, 2**40, -1, "make the base a float"),
        (lambda x, n: 2**n * 1.0, 0, 1, 2**31 - 1, "does not fit 64 bits"),
        (lambda x, n: (1 << n) * 1.0, 40, 2**40, 2**31 - 1, "does not fit 64 bits"),
        (lambda x, n: 7 // n, 2, 3, 0, "by zero"),
    ],
)
def test_an_int_never_wraps(function, good, result, bad, message):
    function, x = sw.jit(function), np.array(1, np.int8)

    assert function(x, good).item() == result
    with pytest.raises(sw.GraphError, match=rf"(?s){message}.*test_jit\.py"):
        function(x, bad)
    assert function(x, good).item() == result


def test_an_int_need_fit_only_the_types_that_it_is_used_in():
    @sw.jit
    def function(x, n, m):
        return sw.where(n, m, x), sw.astype(n, sw.int8), n * n * n * n * 1.0

    chosen, wrapped, power = function(np.int8([1]), 512, 5)

    assert_same(chosen, np.int8([5]))
    assert (wrapped.item(), power.item()) == (0, 512**4)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, r: sw.cond(x > 0, lambda: r, lambda: x),
        lambda x, r: sw.cond(x < 0, lambda: x, lambda: 2 * r - r),
        lambda x, r: sw.for_loop(2, lambda i, y: +r, x),
        lambda x, r: sw.while_loop(lambda y: y > 0.5, lambda y: r, x),
        lambda x, r: sw.recurrence(lambda y, _: (r, None), x, x[None])[0],
        lambda x, r: sw.gradients(x, [x], seed=r)[0],
        lambda x, r: sw.sgd(x - x, -x, r),
        lambda x, r: -sw.leaky_relu(-x, r),
    ],
)
def test_a_number_keeps_its_digits_wherever_a_literal_does(function, tmp_path, device):
    sw.jit(function).compile(np.array(1.0), 0.0).save(tmp_path / "model.swpkg")

    (y,) = sw.load(tmp_path / "model.swpkg", device=device)(np.array(1.0), 0.1)

    assert_same(y, np.float64(0.1))


@pytest.mark.parametrize("numbers", [(2**40, 1), (1, 2**40), (1, 2.5), (np.float64(0.1), 0.0)])
def test_of_two_numbers_the_wider_gives_the_type(numbers):
    function = sw.jit(lambda a, b: (sw.maximum(a, b), sw.cond(a > b, lambda: a, lambda: b)))

    assert [y.item() for y in function(*numbers)] == [max(numbers)] * 2


def test_the_gradient_by_a_number_that_a_branch_returns():
    slope = sw.grad(lambda r, x: sw.cond(x > 0, lambda: r * r, lambda: x) * x)

    assert [slope(3.0, np.array(x, np.float16)).item() for x in (2, -2)] == [12, 0]


def test_a_number_indexes_counts_trips_and_keeps_an_optimizers_precision(traces):
    @sw.jit
    @traces
    def function(x, n, rate):
        powers = sw.for_loop(n, lambda i, y: y * n, x)
        return x[n], powers, sw.sgd(sw.zeros_like(x), x * 1000, rate)

    x = np.float16([1, 2, 3, 4])
    for n in (2, 3):
        element, powers, stepped = function(x, n, 1e-8)  # In float16, this rate is 0.
        assert_same(element, x[n])
        assert_same(powers, x * n**n)
        assert_close(stepped, -1e-5 * x.astype(np.float64))
    assert traces.count == 1


@pytest.mark.parametrize(
    "function",
    [
        lambda x, n: x if n > 0 else -x,
        lambda x, n: -x if n == 0 else x,
        lambda x, n: -x if n in (0, 1) else x,
        lambda x, n: [x for _ in range(n)][-1],
        lambda x, n: x * math.sqrt(n / 2),
    ],
)
def test_python_can_use_a_numbers_value_only_if_it_is_static(function):
    with pytest.raises((sw.GraphError, TypeError)) as raised:
        sw.jit(function)(floats(1), 2)

    assert "['n'] are tensors" in raised.value.__notes__[0]
    assert sw.jit(function, static="n")(floats(1), 2).item() == 1


@pytest.mark.parametrize("static", ["setting", 1, ["setting"]])
def test_each_static_value_has_its_trace(static, traces):
    function = sw.jit(static=static)(traces(lambda x, setting: (x, repr(setting))))
    settings = [1, 1.0, True, 0.0, -0.0, (1, 2), (1.0, 2), abs]

    assert [function(floats(1), s)[1] for s in 2 * settings] == 2 * list(map(repr, settings))
    assert traces.count == len(settings)
    assert function(floats(1), setting=2)[1] == "2"


def test_flags_names_and_modes_are_static_by_themselves():
    @sw.jit
    def function(x, negate, dtype, name, offset):
        x = getattr(sw, name)(-x if negate else x)
        return sw.astype(x if offset is None else x + offset, dtype)

    assert_same(function(floats(1.5), True, sw.int8, "floor", None), np.int8([-2]))
    assert_same(function(floats(1.5), False, sw.float16, "ceil", 1), np.float16([3]))


def test_new_lengths_need_neither_tracing_nor_compiling(rng, traces, compiles):
    function = sw.jit(traces(lambda x, w: sw.mean(x @ w, axis=0) / w.shape[0] * x.ndim))
    w = normal(rng, 3, 2)

    for length in range(2, 14):
        x = normal(rng, length, 3)
        assert_close(function(x, w), np.mean(x @ w, axis=0) / 3 * 2)
    assert traces.count == 2 and compiles() <= 3


def guarded(x):
    try:
        return sw.sum(x) * x.shape[0]
    except Exception:
        return sw.sum(x)


@pytest.mark.parametrize(
    ("ours", "numpys"),
    [
        (lambda x: x / x.shape[0], None),
        (lambda x: x[: x.shape[0] // 2], None),
        (lambda x: x[1 : (x + 1).shape[0]], None),
        (lambda x: x * int(isinstance(x.shape[0], int)), None),
        (lambda x: sum(row * row for row in x), None),
        (lambda x: x.shape[0], None),
        (lambda x: sw.squeeze(x, None), np.squeeze),
        (guarded, lambda x: x.sum() * len(x)),
    ],
)
def test_a_function_that_needs_the_shape_gets_it(rng, ours, numpys):
    function = sw.jit(ours)

    for length in (2, 4, 1, 4):
        x = normal(rng, length, 2)
        assert_close(function(x), (numpys or ours)(x))


def test_the_shape_as_a_tensor_serves_every_length(traces):
    function = sw.jit(traces(lambda x: x[: sw.shape(x)[0] // 2]))

    assert [len(function(np.ones(n))) for n in (2, 5, 8, 9)] == [1, 2, 4, 4]
    assert traces.count == 2


def test_a_call_that_fails_spoils_nothing(traces):
    function = sw.jit(traces(lambda a, b: a + b))
    function(floats(1, 2), floats(1, 2))

    with pytest.raises(sw.ShapeError, match=r"test_jit\.py"):
        function(floats(1, 2, 3), floats(1, 2))

    for length in range(3, 9):
        assert_same(function(*np.ones((2, length), np.float32)), np.full(length, 2, np.float32))
    assert traces.count <= 3


def test_the_cache_is_bounded(monkeypatch):
    monkeypatch.setattr("stitchwork.runtime.jit.cache.MOST_TRACES", 2)
    function = sw.jit(lambda x, name: x, static="name")

    executables = [weakref.ref(function.compile(floats(1), name)) for name in range(5)]
    gc.collect()

    assert [executable() is not None for executable in executables] == [False] * 3 + [True] * 2


def test_threads_share_one_trace(traces):
    function, start = sw.jit(traces(lambda x, n: x * n)), threading.Barrier(4)

    def work(n):
        start.wait()
        return function(floats(1, 2), n).tolist()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(4))) == [[n, 2 * n] for n in range(4)]
    assert traces.count == 1


def test_with_tensors_it_inlines(compiles):
    inner = sw.jit(lambda pair, n: {"y": sw.square(pair[0]) * n + sw.abs(pair[1])})
    x = sw.Graph().placeholder((None,))

    y = inner((x, floats(-1)), 2)["y"]

    assert y.graph is x.graph and compiles() == 0
    assert sw.run({x: floats(3)}, [y])[0].item() == 19
    assert sw.jit(lambda x: inner((x, x), 2)["y"] + 1)(floats(3)).item() == 22
    assert compiles() == 2


def test_each_instance_has_its_own_method(traces):
    @dataclass
    class Scaler:
        factor: np.ndarray

        @sw.jit(static="power")
        @traces
        def apply(self, x, power):
            return math.prod([x] * power, start=sw.ones_like(x)) * self.factor

    first = Scaler(floats(2))
    assert [first.apply(floats(n), 2).item() for n in (3, 4)] == [18, 32]
    second = copy.copy(first)
    second.factor = floats(5)
    assert second.apply(floats(3), 2).item() == 45 and traces.count == 2

    watched = weakref.ref(first), weakref.ref(first.apply.compile(floats(3), 2))
    del first
    gc.collect()
    assert [reference() for reference in watched] == [None, None]


def test_a_named_tuples_fields_are_fed_to_its_method(traces):
    class Affine(Layer):
        __slots__ = ()
        apply = sw.jit(traces(lambda self, x: x * self.weights + self.bias))

    assert [Affine(floats(n), 1.0).apply(floats(2)).item() for n in (3, 4)] == [7, 9]
    assert traces.count == 1


def test_the_executable_can_be_saved_with_dynamic_extents(device, rng, tmp_path):
    function = sw.jit(lambda layer, x, scale: (x @ layer.weights + layer.bias) * scale)
    layer, x = Layer(normal(rng, 3, 2), normal(rng, 2)), normal(rng, 5, 3)

    executable = function.compile(layer, sw.ShapedType((None, 3)), 1.0)
    executable.save(tmp_path / "model.swpkg")

    assert [x.name for x in executable.inputs] == ["layer.weights", "layer.bias", "x", "scale"]
    (y,) = sw.load(tmp_path / "model.swpkg", device=device)(*layer, x=x, scale=0.5)
    assert_close(y, (x @ layer.weights + layer.bias) * 0.5)


def test_variadic_arguments_have_names_of_their_own():
    function = sw.jit(lambda *xs: xs[0] - xs[1])

    assert function.compile(1.0, 1.0).run({"xs.1": 1, "xs.0": 3})[0].item() == 2
    assert sw.jit(lambda x, *sizes: x * sum(range(*sizes)), static="sizes")(1, 2, 5).item() == 9


@sw.jit
def negated(x):
    return -x


def test_it_is_copied_and_pickled_as_a_plain_function_is():
    assert copy.deepcopy([negated])[0] is pickle.loads(pickle.dumps(negated)) is negated


def test_a_saved_gradient_by_a_number_loads(device, tmp_path):
    sw.grad(lambda n: sw.sin(n * n)).compile(0.0).save(tmp_path / "slope.swpkg")

    assert_close(sw.load(tmp_path / "slope.swpkg", device=device)(0.5)[0], math.cos(0.25))


def test_options_reach_the_compiler():
    compiled = []
    function = sw.jit(device="reference", on_compiled=lambda *outcome: compiled.append(outcome))(
        sw.exp
    )

    assert function(floats(0)).item() == 1
    assert compiled == [(function.compile(floats(0)), None)]
    assert compiled[0][0].device == "reference"


def assigning(x):
    return x.graph.variable(floats(0)).assign(x)


@pytest.mark.parametrize(
    ("error", "message", "mistake"),
    [
        (sw.GraphError, "expected a function", lambda: sw.jit("cpu")),
        (sw.GraphError, r"has 'n', but .* \['x'\]", lambda: sw.jit(lambda x: x, static="n")),
        (sw.GraphError, "has None", lambda: sw.jit(sw.exp, static=None)),
        (sw.FeedError, "'n': .* 64 bits", lambda: sw.jit(lambda n: n)(10**20)),
        (TypeError, "'fast' is not an option", lambda: sw.jit(fast=True)),
        (sw.FeedError, "'x.a': set is neither", lambda: sw.jit(lambda x: x)({"a": {1}})),
        (sw.FeedError, "'x': .* hashable", lambda: sw.jit(lambda x: x, static=0)([1])),
        (
            sw.FeedError,
            "'x': .*not an element type",
            lambda: sw.jit(lambda x: x)(np.ones(2, "M8[s]")),
        ),
        (sw.FeedError, "detach", lambda: sw.jit(sw.exp)(torch.ones(2, requires_grad=True))),
        (sw.DTypeError, "astype", lambda: sw.jit(sw.multiply)(np.int32([1]), 0.5)),
        (sw.GraphError, "for assigns, use sw.compile", lambda: sw.jit(assigning)(floats(1))),
        (sw.ShapeError, r"scalar, not float32\[2\]", lambda: sw.grad(sw.exp)(floats(1, 2))),
        (sw.DTypeError, "scalar, not int32", lambda: sw.grad(sw.argmax)(floats(1, 2))),
        (sw.GraphError, "has_aux=True", lambda: sw.grad(lambda x: (x, x))(1.0)),
        (sw.GraphError, "with has_aux", lambda: sw.grad(sw.exp, has_aux=True)(1.0)),
        (sw.DTypeError, "only float arguments", lambda: sw.grad(sw.square)(3)),
        (sw.GraphError, "1 were passed", lambda: sw.grad(sw.exp, 1)(1.0)),
        (sw.GraphError, "twice", lambda: sw.grad(sw.add, (0, 0))),
        (sw.GraphError, "positions", lambda: sw.grad(sw.exp, "x")),
    ],
)
def test_mistakes(error, message, mistake):
    with pytest.raises(error, match=message):
        mistake()


def test_gradients_nest_as_their_arguments_do(rng):
    def loss(library, parameters, x, scale):
        for layer in parameters["layers"]:
            x = library.tanh(x @ layer.weights + (0 if layer.bias is None else layer.bias))
        return library.sum(x * x) * scale

    def arguments(w, b, v, x, unused):
        return {"layers": [Layer(w, b), Layer(v, None)], "unused": unused}, x

    arrays = [normal(rng, *shape) for shape in [(3, 4), (4,), (4, 2), (5, 3), (2,)]]
    leaves = [torch.tensor(x, dtype=torch.float64, requires_grad=True) for x in arrays]
    expected = loss(torch, *arguments(*leaves), 0.3)
    gradients = torch.autograd.grad(expected, leaves, materialize_grads=True)

    function = sw.value_and_grad(functools.partial(loss, sw), (1, 0))
    value, (dx, found) = function(*arguments(*arrays), scale=0.3)

    (dw, db), (dv, nothing) = found["layers"]
    assert nothing is None
    assert_close(value, expected.detach())
    for ours, theirs in zip([dw, db, dv, dx, found["unused"]], gradients, strict=True):
        assert_close(ours, theirs)


def test_grad_composes_with_itself_and_with_jit():
    def function(x):
        return sw.sin(x) * x

    s, c = math.sin(0.7), math.cos(0.7)

    assert_close(sw.jit(sw.grad(function))(0.7), c * 0.7 + s)
    assert_close(sw.grad(sw.grad(sw.jit(function)))(0.7), 2 * c - s * 0.7)
    third = sw.grad(sw.grad(sw.grad(function)))(np.array(0.7))
    assert third.dtype is sw.float64
    assert_close(third, -3 * s - c * 0.7)


def test_the_gradient_is_by_the_argument_and_not_by_the_tensor():
    @sw.jit
    def derivatives(x):
        twice = sw.grad(lambda a, b: a * b * b, (0, 1))(x, x)
        closure = sw.grad(lambda a: a * x)(x)
        only_closure = sw.grad(lambda a: a * a * x)(2.0)
        # The inner derivative is 1, whatever the outer one is taken by.
        nested = sw.grad(lambda a: a * sw.grad(lambda b: a + b)(a))(x)
        return [*twice, closure, only_closure, nested]

    assert [y.item() for y in derivatives(np.array(3, np.float32))] == [9, 18, 3, 12, 1]


def test_the_gradient_by_a_number_beside_half_precision():
    gradient = sw.grad(lambda scale, x: sw.sum(x * scale**2))(1.5, np.float16([1, 2]))

    assert_same(gradient, np.float32(9))
    assert_same(sw.jit(lambda n: sw.gradients(n * n + sw.square(n), [n])[0])(3.0), np.float32(12))


def test_has_aux_passes_further_results_through():
    def function(x):
        return sw.sum(x * x), {"double": x * 2}

    gradient, aux = sw.grad(function, has_aux=True)(floats(1, 2))
    (value, again), _ = sw.value_and_grad(function, has_aux=True)(floats(1, 2))

    assert gradient.tolist() == aux["double"].tolist() == again["double"].tolist() == [2, 4]
    assert value.item() == 5


def test_grad_keeps_the_static_arguments_of_a_jit_function():
    power = sw.jit(lambda x, n: math.prod([x] * n), static="n")

    assert [sw.grad(power)(2.0, n).item() for n in (2, 3)] == [4, 12]


def test_grad_in_a_hand_built_graph():
    graph = sw.Graph()
    x, w = graph.placeholder(None), graph.variable(floats(1, 2))

    dw, dscale = sw.grad(lambda w, scale: sw.sum(w * w * x) * scale, (0, 1))(w, 2.0)

    assert [y.tolist() for y in sw.run({x: floats(3, 4)}, [dw, dscale])] == [[12, 32], 19]


def test_gradient_descent_inside_a_loop(rng):
    @sw.jit
    def fit(w, x, y, steps, rate):
        slope = sw.grad(lambda w: sw.mean(sw.square(x @ w - y)))
        return sw.for_loop(steps, lambda i, w: w - rate * slope(w), w)

    w, x, y = normal(rng, 3), normal(rng, 8, 3), normal(rng, 8)
    expected = w.astype(np.float64)
    for _ in range(5):
        expected -= 0.1 * 2 * x.T @ (x @ expected - y) / 8

    assert_close(fit(w, x, y, 5, 0.1), expected)
