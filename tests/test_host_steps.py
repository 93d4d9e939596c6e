"""A plan yields to the host for an op that Python computes, and then resumes."""

from dataclasses import dataclass

import numpy as np
import pytest
from oracle import assert_close, normal

import stitchwork as sw
from stitchwork.compiler.backend import HostOp
from stitchwork.graph.op import Structured


@dataclass(frozen=True)
class SortFinite(Structured):
    def shape(self, x):
        return x

    def in_numpy(self, result, x):
        if np.isnan(x).any():
            raise ArithmeticError("NaN has no place in the order")
        result[...] = np.sort(x)


sort_rows = HostOp(SortFinite())


def test_native_steps_surround_host_steps(device, rng, compiles):
    x = sw.Graph().placeholder((None, 9))
    first = sort_rows((x * 2).T)
    executable = sw.compile([x], [first + 1, sort_rows(sort_rows(-first)[1:])], device=device)
    for rows in (4, 7, 300):
        values = normal(rng, rows, 9)
        expected = np.sort(2 * values.T)
        shifted, descending = executable(values)
        assert_close(shifted, expected + 1)
        assert_close(descending, -expected[1:, ::-1])
    assert compiles() == 2


def test_a_failing_host_step_leaves_the_variables_alone(device):
    graph = sw.Graph()
    x, count, total = graph.placeholder(2), graph.variable(0), graph.variable([0.0, 0.0])
    updates = [count.assign(count + 1), total.assign(total + sort_rows(x))]
    step = sw.compile([x], [], updates=updates, device=device)
    step([2, 1])
    with pytest.raises(ArithmeticError):
        step([np.nan, 1])
    assert (count.value, total.value.tolist()) == (1, [1, 2])
    step([4, 3])
    assert (count.value, total.value.tolist()) == (2, [4, 6])


def test_the_host_drives_the_loops_and_branches_that_hold_a_host_step(device):
    x = sw.Graph().placeholder(3)

    def trip(i, x):
        return sw.cond(i % 2, lambda: -x, lambda: sort_rows(x * x) - 3)

    assert sw.run({x: [3, 1, 2]}, [sw.for_loop(3, trip, x)], device=device)[0].tolist() == [
        -2,
        1,
        33,
    ]
