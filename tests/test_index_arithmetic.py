"""The simplifier of sizes and indices, and its bounds, against Python's integers."""

import operator
import random

import pytest

from stitchwork.loops import integers
from stitchwork.loops.guards import recording_guards
from stitchwork.loops.indexing import counter, counters, ravel, unravel, volume
from stitchwork.loops.integers import Axis, Symbol, as_extent, evaluate

M, N = Symbol("m", 6), Symbol("n", 4)
EXTENTS = {"i": 12, "j": 5, "k": M, "l": M * N, "p": N + 2}
AXES = [counter(name, extent) for name, extent in EXTENTS.items()]
DIVISORS = [1, 2, 3, 4, 6, 12, 60, M, N, 2 * M, M * N, as_extent(N + 2)]


def value_at(expression, point):
    if isinstance(expression, int):
        return expression
    return expression.compute(lambda atom: point[atom.name])


def random_point(random):
    point = {name: random.choice([1, 1, 2, 3, 7, 30]) for name in "mn"}
    for name, extent in EXTENTS.items():
        last = evaluate(extent, point) - 1
        point[name] = random.choice([0, last, random.randint(0, last)])
    return point


def random_expression(random, depth, leaves):
    """A simplified expression, and a function that computes it as it was written."""

    def leaf(value):
        return value, lambda point: value_at(value, point)

    def joined(function, left, right, plain=None):
        return function(left[0], right[0]), lambda p: (plain or function)(left[1](p), right[1](p))

    if depth == 0:
        return leaf(random.choice([*leaves, random.randint(-13, 13)]))
    a, b = (random_expression(random, random.randrange(depth), leaves) for _ in range(2))
    divisor = leaf(random.choice(DIVISORS))
    choices = [
        lambda: joined(random.choice([operator.add, operator.sub]), a, b),
        lambda: joined(operator.add, joined(operator.mul, a, divisor), b),
        lambda: joined(operator.floordiv, a, divisor),
        lambda: joined(operator.mod, a, divisor),
        lambda: joined(
            operator.add,
            joined(operator.mul, joined(operator.floordiv, a, divisor), divisor),
            joined(operator.mod, a, random.choice([divisor, leaf(random.choice(DIVISORS))])),
        ),
    ]
    if not any(isinstance(x, Axis) for x in leaves):
        choices.append(lambda: joined(operator.mul, a, b))
        choices.append(lambda: joined(integers.minimum, a, b, min))
        choices.append(lambda: joined(integers.maximum, a, b, max))
    return random.choice(choices)()


@pytest.mark.parametrize(
    "leaves", [AXES[:2], [*AXES, M, N], [M, N]], ids=["static", "all", "sizes"]
)
def test_simplified_expressions_keep_their_values_and_bounds(leaves):
    generator = random.Random(len(leaves))
    for _ in range(1000):
        with recording_guards() as guards:
            expression, as_written = random_expression(generator, 5, leaves)
            bounds, is_natural = integers.bounds(expression), integers.never_negative(expression)
        assert not guards, expression
        for point in (random_point(generator) for _ in range(8)):
            value = as_written(point)
            assert value_at(expression, point) == value, (expression, point)
            assert value >= 0 or not is_natural, (expression, point)
            if bounds is not None:
                low, high = (evaluate(bound, point) for bound in bounds)
                assert low <= value <= high, (expression, point)


def test_a_comparison_holds_wherever_its_guards_do():
    generator = random.Random(0)
    for _ in range(1000):
        (a, plain_a), (b, plain_b) = (random_expression(generator, 2, [M, N]) for _ in range(2))
        compare = generator.choice([operator.eq, operator.ne, operator.lt, operator.ge])
        with recording_guards() as guards:
            outcome = compare(a, b)
        for point in ({"m": 6, "n": 4}, *(random_point(generator) for _ in range(6))):
            if all(test(evaluate(size, point), 0) == held for (size, test), held in guards.items()):
                assert compare(plain_a(point), plain_b(point)) == outcome, (a, b, point)


@pytest.mark.parametrize("shape", [(3, 4, 5), (M, 7, N), (N + 2, M, 3, 2 * N)], ids=str)
def test_flattening_and_unflattening_cancel(shape):
    index = counters("i", shape)
    assert all(map(integers.same, unravel(ravel(index, shape), shape), index))
    flat = counter("p", volume(shape))
    assert ravel(unravel(flat, shape), shape) is flat
