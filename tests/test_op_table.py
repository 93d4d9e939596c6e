"""Runs the table in `op_cases/`: each op and mode against an outside oracle."""

import functools

import pytest
import torch
from op_cases import CASES
from oracle import HALVES, Comparison, assert_close, in_torch

import stitchwork as sw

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


@pytest.mark.parametrize("name", FIRST_CASES)
def test_inside_a_loop_from_a_package(compiled_device, rng, tmp_path, name):
    case = CASES[name]
    arrays, graph = draw(case, rng, 3), sw.Graph()
    trips, inputs = (
        graph.placeholder((), sw.int32),
        [graph.placeholder(x.shape, x.dtype) for x in arrays],
    )

    def body(trip, *_):
        # The operands depend on the trip, so that the op stays in the loop.
        return as_tuple(case.ours(*(sw.where(trip > 0, x, sw.zeros_like(x)) for x in inputs)))

    first = tuple(map(sw.zeros_like, as_tuple(case.ours(*inputs))))
    last = as_tuple(sw.for_loop(trips, body, first))
    sw.compile([trips, *inputs], last, device="reference").save(tmp_path / "op")
    results = sw.load(tmp_path / "op", device=compiled_device)(2, *arrays)
    for result, expected in zip(
        results, as_tuple(case.theirs(*map(in_torch, arrays))), strict=True
    ):
        assert_close(result, torch.as_tensor(expected).detach().numpy())
