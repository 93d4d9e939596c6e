"""Runs the table in `op_cases/`: each op and mode against an outside oracle."""

import collections
import enum
import functools
import re

import pytest
import torch
from op_cases import CASES
from oracle import HALVES, Comparison, assert_close, in_torch

import stitchwork as sw
from stitchwork.graph.node import needed_by
from stitchwork.graph.registry import BUILDERS, STORED_NAMES

ALIASES = {"Padding": "PaddingStyle", "Activation": "RNNActivation"}
ONLY_INSIDE_OTHERS = {"fmax", "fmin", "greater_of", "lesser_of", "round_to_even", "signum"}
COLLECTIVES = {"all_gather", "all_reduce", "average_bucket", "broadcast"}
COLLECTIVES |= {"count_and_moments", "sum_and_count"}
"""They need other ranks, so tests/distributed has their cases."""
FIRST_CASES = list({name.split()[0]: name for name in reversed(CASES)}.values())[::-1]
"""One for each op."""


def as_tuple(results):
    return tuple(results) if isinstance(results, tuple | list) else (results,)


def comparison(device, case, arrays, *, dynamic=False, order=None):
    types = [((None,) * x.ndim if dynamic else x.shape, x.dtype) for x in arrays]
    ours = functools.cache(lambda *xs: as_tuple(case.ours(*xs)))
    theirs = functools.lru_cache(1)(lambda *xs: as_tuple(case.theirs(*xs)))
    graph = sw.Graph()
    table = {
        f"result {k}": (
            lambda *xs, k=k: ours(*xs)[k],
            lambda *xs, k=k: torch.as_tensor(theirs(*xs)[k]),
        )
        for k in range(len(ours(*(graph.placeholder(*type) for type in types))))
    }
    return Comparison(device, table, types, case.order if order is None else order)


def draw(case, rng, count, dtype="float32"):
    return [x.values(rng, count, dtype) for x in case.inputs]


@pytest.mark.parametrize("name", CASES)
def test_values_and_derivatives(device, rng, name):
    """The reference device has no thresholds to pass, and checks the higher derivatives."""
    case, is_reference = CASES[name], device == "reference"
    arrays = draw(case, rng, 3 if is_reference else case.large)
    comparison(device, case, arrays, order=case.order if is_reference else min(case.order, 1))(
        *arrays
    )


@pytest.mark.parametrize("name", FIRST_CASES)
def test_half_types(compiled_device, rng, name):
    case = CASES[name]
    arrays = draw(case, rng, 3, HALVES[len(name) % 2])
    comparison(compiled_device, case, arrays, order=min(case.order, 1))(*arrays)


@pytest.mark.parametrize("name", FIRST_CASES)
def test_dynamic_and_empty_extents(device, rng, name):
    case = CASES[name]
    check = comparison(device, case, draw(case, rng, 1), dynamic=True, order=min(case.order, 1))
    for count in (2, 5, 1, 0) if device == "reference" else (2, 5, case.large, 0):
        check(*draw(case, rng, count))


def built(case, arrays):
    graph = sw.Graph()
    inputs = [graph.placeholder(x.shape, x.dtype) for x in arrays]
    return inputs, as_tuple(case.ours(*inputs))


def assert_match(results, case, arrays):
    for result, expected in zip(
        results, as_tuple(case.theirs(*map(in_torch, arrays))), strict=True
    ):
        assert_close(result, torch.as_tensor(expected).detach().numpy())


@pytest.mark.parametrize("name", FIRST_CASES)
def test_inside_a_loop_from_a_package(compiled_device, rng, tmp_path, name):
    case = CASES[name]
    arrays = draw(case, rng, 3)
    inputs, outside = built(case, arrays)
    trips = outside[0].graph.placeholder((), sw.int32)

    def body(trip, *_):
        # The operands depend on the trip, so that the op stays in the loop.
        return as_tuple(case.ours(*(sw.where(trip >= 0, x, sw.zeros_like(x)) for x in inputs)))

    last = sw.for_loop(trips, body, tuple(map(sw.zeros_like, outside)))
    sw.compile([trips, *inputs], last, device="reference").save(tmp_path / "op")
    assert_match(sw.load(tmp_path / "op", device=compiled_device)(2, *arrays), case, arrays)


def test_the_table_has_every_op_and_every_mode(rng, tmp_path):
    """And each case is stored, and comes back, as the same calls."""
    used = collections.defaultdict(set)
    for case in CASES.values():
        inputs, outputs = built(case, draw(case, rng, 3))
        sw.compile(inputs, outputs, device="reference").save(tmp_path / "op")
        loaded = sw.load(tmp_path / "op", device="reference").outputs
        assert [(y.dtype, y.shape) for y in loaded] == [(y.dtype, y.shape) for y in outputs]
        for node in needed_by(y.node for y in loaded):
            if name := STORED_NAMES.get(getattr(node.op, "function", None)):
                used["op"].add(name)
                for parameter, value in getattr(node.op, "arguments", {}).items():
                    declared = node.op.function.__annotations__[parameter]
                    for word in re.findall(r"\w+", declared):
                        used[ALIASES.get(word, word)].add(str(value))
    assert set(BUILDERS) - used["op"] == ONLY_INSIDE_OTHERS | COLLECTIVES
    for name, modes in vars(sw).items():
        if isinstance(modes, enum.EnumType) and modes.__module__.startswith("stitchwork.ops."):
            unused = {mode.name.lower() for mode in modes} - used[name]
            assert not unused, name
