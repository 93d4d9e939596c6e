"""Counts the calls that Python makes to NCCL. A replayed CUDA graph needs none."""

from unittest import mock

import numpy as np

import stitchwork as sw
from stitchwork import distributed
from stitchwork.backends.cuda.nccl import Plan


def later_calls(build):
    x = sw.Graph().placeholder((1000,))
    step = sw.compile([x], [build(x)])
    with mock.patch.object(Plan, "enqueue", autospec=True, side_effect=Plan.enqueue) as calls:
        for number in range(6):
            before = calls.call_count
            (y,) = step(np.full(1000, number + distributed.rank(), np.float32))
            assert y.tolist() == [2 * number + 1] * 1000
    assert calls.call_count
    return calls.call_count - before


def check_a_replay_makes_no_call():
    assert later_calls(distributed.all_reduce) == 0


def check_beside_a_loop_and_inside_one():
    def after_a_loop(x):
        return distributed.all_reduce(sw.for_loop(2, lambda _, y: -y, x))

    def in_a_loop(x):
        return sw.for_loop(2, lambda _, y: distributed.all_reduce(y, "mean"), 2 * x)

    assert later_calls(after_a_loop) == later_calls(in_a_loop) == 0
