"""How a case is written."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

N = "N"
"""In a shape: the extent that is run small, large and empty."""


@dataclass(frozen=True)
class Input:
    shape: tuple
    draw: Callable
    """From a generator and a shape to the values."""
    dtype: str | None = None
    """If not the float type that the case is run in."""

    def values(self, rng, count, dtype):
        shape = tuple(count if extent is N else extent for extent in self.shape)
        return np.asarray(self.draw(rng, shape)).astype(self.dtype or dtype)


def normal(*shape, dtype=None):
    return Input(shape, lambda rng, shape: rng.standard_normal(shape), dtype)


def between(low, high, *shape, dtype=None):
    return Input(shape, lambda rng, shape: rng.uniform(low, high, shape), dtype)


def integers(low, high, *shape, dtype="int32"):
    """From `low` up to but not including `high`."""
    return Input(shape, lambda rng, shape: rng.integers(low, high, shape), dtype)


def given(values, dtype=None):
    return Input(np.shape(values), lambda rng, shape: values, dtype)


@dataclass(frozen=True)
class Case:
    ours: Callable
    theirs: Callable
    inputs: tuple[Input, ...]
    order: int
    large: int


CASES = {}


def case(name, ours, theirs, *inputs, order=1, large=67):
    """`name` is the op's, followed by what sets the case apart. An op's first case is run most.

    `theirs` takes PyTorch tensors, with floats as float64, and gives tensors or NumPy arrays.
    Either function may give a tuple. Derivatives are compared up to `order`, and `large` is an `N`
    that takes the op past its tile and thread thresholds.
    """
    assert name not in CASES, name
    CASES[name] = Case(ours, theirs, inputs, order, large)
