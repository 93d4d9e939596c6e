"""Variables: accesses take effect in creation order, and values last from run to run."""

import numpy as np
import pytest
from oracle import DTYPES, assert_close, assert_same, normal
from plans import foldings

import stitchwork as sw


@pytest.fixture
def graph():
    return sw.Graph()


@pytest.fixture
def run(device):
    def values(*outputs, updates=()):
        return [y.tolist() for y in sw.run({}, outputs, updates=updates, device=device)]

    return values


def test_an_assign_runs_only_when_listed(graph, run):
    w = graph.variable(1)
    increment, later = w.assign(w + 1), w * 10
    assert run(later) == [10]
    assert run(later, updates=[increment]) == [20]
    assert run(later, updates=[increment, increment]) == [30]
    assert run(later) == [30]


def test_accesses_take_effect_in_creation_order(graph, run):
    w = graph.variable(3)
    before, snapshot = w * 1, w.read()
    first = w.assign(w + 1)
    between = w * 1
    second = w.assign(w * 10)
    outputs = before, snapshot, snapshot + 0, between, w
    assert run(*outputs, updates=[second, first]) == [3, 3, 3, 4, 40]
    assert run(*outputs, updates=[second]) == [40, 40, 40, 40, 400]


def test_exchange_and_copy(graph, run):
    a, b, c = (graph.variable(np.arange(3000) * k) for k in (1, 2, 3))
    old = a.read()
    updates = [a.assign(b), b.assign(old), c.assign(old)]
    run(updates=updates)
    assert [w.value[-1] for w in (a, b, c)] == [5998, 2999, 2999]
    run(updates=updates)
    assert [w.value[-1] for w in (a, b, c)] == [2999, 5998, 5998]


@pytest.mark.parametrize(
    "update",
    [
        lambda xp, w: w.T,
        lambda xp, w: w @ w,
        lambda xp, w: w - w[0],
        lambda xp, w: w - xp.mean(w, axis=1, keepdims=True),
        lambda xp, w: w / xp.max(w, axis=0),
        lambda xp, w: xp.concat([w[1:], w[:1]]),
        lambda xp, w: w,
    ],
    ids=["transpose", "product", "first row", "row mean", "column max", "roll", "itself"],
)
def test_an_update_reads_only_old_values(graph, run, rng, update):
    start = normal(rng, 130, 130, dtype="float64")
    w = graph.variable(start)
    (old,) = run(w.read(), updates=[w.assign(update(sw, w))])
    assert_same(old, start)
    assert_close(w.value, update(np, start))


def test_results_and_values_are_copies(graph, device):
    start = np.float32([1, 2])
    w = graph.variable(start)
    step = sw.compile([], [w], updates=[w.assign(w + 1)], device=device)
    start[:] = 0
    with pytest.raises(ValueError, match="read-only"):
        w.value[:] = 0
    first, second = step(), step()
    np.asarray(second[0])[:] = 0
    assert [first[0].tolist(), w.value.tolist()] == [[2, 3], [3, 4]]


def test_assigning_numbers_arrays_and_feeds(graph, run, device):
    w, x = graph.variable([1.0, 2.0]), graph.placeholder((None,))
    assert run(w, updates=[w.assign(7)]) == [[7, 7]]
    assert run(w, updates=[w.assign(np.float32([3, 4]))]) == [[3, 4]]
    store = sw.compile([x], [], updates=[w.assign(x)], device=device)
    store([5, 6])
    with pytest.raises(sw.ShapeError, match="the variable's shape"):
        store([5, 6, 7])
    assert w.value.tolist() == [5, 6]


def test_every_type_and_an_empty_variable(graph, run):
    variables = [graph.variable([1, 0, 0], dtype) for dtype in DTYPES]
    empty = graph.variable(np.zeros((0, 3)))
    run(updates=[w.assign(w[::-1]) for w in [*variables, empty]])
    for w, dtype in zip(variables, DTYPES, strict=True):
        assert_same(w.value, np.array([0, 0, 1], dtype))
    assert empty.value.shape == (0, 3)


def test_a_gradient_uses_the_value_that_the_forward_pass_read(graph, run):
    w = graph.variable(3.0)
    loss = w * w
    reset = w.assign(100)
    assert run(*sw.gradients(loss, [w]), w, updates=[reset]) == [6, 100]


def test_a_gradient_adds_up_all_reads_and_stops_at_an_assign(graph, run):
    w, source = graph.variable(3.0), graph.variable(5.0)
    early = w.read() * w
    copy = w.assign(source * 2)
    assert run(*sw.gradients(early + w * w, [w, source]), updates=[copy]) == [26, 0]


def test_what_was_derived_from_a_variable_follows_it(graph, device, rng):
    x, start = normal(rng, 5, 20), normal(rng, 20, 20)
    fed, w = graph.placeholder((None, 20)), graph.variable(start)
    predict = sw.compile([fed], [fed @ sw.tanh(w).T], device=device)
    halve = sw.compile([], [], updates=[w.assign(w / 2)], device=device)

    def check(weights):
        for rows in (5, 3):
            assert_close(predict(x[:rows])[0], x[:rows] @ np.tanh(weights.astype(np.float64)).T)

    check(start)
    halve()
    check(start / 2)
    w.value = -start
    check(-start)


def test_a_variable_follows_the_device_that_runs(graph, device):
    w = graph.variable([1.0, 2.0])
    double = w.assign(w * 2)
    steps = [sw.compile([], [w], updates=[double], device=d) for d in (device, "reference")]
    assert [steps[k % 2]()[0].tolist() for k in range(4)] == [[2, 4], [4, 8], [8, 16], [16, 32]]


def test_a_value_must_keep_shape_and_type(graph):
    w = graph.variable([1.0, 2.0], name="w")
    with pytest.raises(sw.ShapeError, match="'w'"):
        w.value = [1, 2, 3]
    with pytest.raises(sw.DTypeError, match="'w'"):
        w.value = np.float64([1, 2])
    assert isinstance(w, sw.Variable) and isinstance(w.assign(0), sw.Operation)
    assert_same(w.value, np.float32([1, 2]))


def test_a_step_does_not_borrow_folded_values_that_it_would_make_stale(compiled_device, rng):
    graph = sw.Graph()
    x = graph.placeholder((4,))
    frozen, trained = (graph.variable(normal(rng, 4)) for _ in range(2))
    y = x * sw.exp(frozen) * sw.exp(trained)
    predict = sw.compile([x], [y], device=compiled_device)
    step = sw.compile([x], [], updates=[trained.assign(y)], device=compiled_device)
    assert [len(f.variables) for f in foldings(predict) + foldings(step)] == [2, 1]
