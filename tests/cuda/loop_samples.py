"""Programs with control flow. Each runs on Stitchwork's tensors, and on NumPy's with `InNumPy`."""

import numpy as np

import stitchwork as sw


class InNumPy:
    """The few functions that the samples use, in plain Python."""

    tanh, sum, mean, max, exp, take = np.tanh, np.sum, np.mean, np.max, np.exp, np.take

    @staticmethod
    def cond(predicate, then, otherwise):
        return then() if predicate else otherwise()

    @staticmethod
    def for_loop(count, body, state):
        for i in range(count):
            state = body(i, *state)
        return state

    @staticmethod
    def while_loop(before, after, state):
        while before(*state):
            state = after(*state)
        return state


def placeholders(rows, width):
    """For each sample's `n`, `h` and `w`."""
    graph = sw.Graph()
    h, w = graph.placeholder((rows, width)), graph.placeholder((width, width))
    return [graph.placeholder((), sw.int64), h, w]


def recurrence(ops, n, h, w):
    return ops.for_loop(n, lambda i, h: [ops.tanh(h @ w / 4) + 0.5], [h])


def swap(ops, n, h, w):
    return ops.for_loop(n, lambda i, a, b: [b[::-1] / 2, (a + b).T / 2], [w, -w])


def many_tilings(ops, n, h, w):
    """Steps with different teams of threads, whose temporaries share memory."""

    def trip(i, h, total):
        rows = ops.exp(h - ops.max(h, axis=1)[:, None])
        rows = rows / ops.sum(rows, axis=1)[:, None]
        centred = h - ops.mean(h, axis=0)
        mixed = ops.tanh(ops.tanh(centred @ w / 4) @ w.T / 4)
        return [mixed + rows @ w, total + ops.mean(rows * h) + ops.max(w[::2, 1:])]

    return ops.for_loop(n, trip, [h, ops.sum(w * w)])


def nested(ops, n, h, w):
    def outer(i, h):
        def inner(j, h):
            return ops.cond(j % 2 < 1, lambda: [ops.tanh(h @ w / 4)], lambda: [h[:, ::-1] + 1])

        return ops.cond(i % 3 < 2, lambda: ops.for_loop(i, inner, [h]), lambda: [h])

    return ops.for_loop(n, outer, [h])


def two_loops(ops, n, h, w):
    (grown,) = ops.while_loop(lambda x: ops.max(x * x) < 1e4, lambda x: [x * 3], [h])
    return recurrence(ops, n, grown / 100 @ w, w)


def small_loop_in_a_large_one(ops, n, h, w):
    def outer(i, h, corner):
        (corner,) = recurrence(ops, i, corner, w[:96, :96])
        return [ops.tanh(h @ w / 4 + corner[0, 0]), corner]

    return ops.for_loop(n, outer, [h, h[:16, :96]])


def branch(ops, n, h, w):
    return ops.cond(n % 2 < 1, lambda: [h @ w + h], lambda: [ops.tanh(h) * 2])


SAMPLES = [recurrence, swap, many_tilings, nested, two_loops, small_loop_in_a_large_one, branch]
