"""Cases for every selector of MPSGraph's ops, a module to a family. `table.py` says how."""

import functools
import importlib

import numpy as np

FAMILIES = [
    "arithmetic", "control_flow", "convolution", "images", "indices", "linear_algebra", "memory",
    "pooling", "random", "recurrent", "reductions", "shapes", "slices", "training",
]  # fmt: skip


@functools.cache
def cases_of(family):
    made = importlib.import_module(f"{__name__}.{family}").cases(np.random.default_rng(0))
    with np.errstate(all="ignore"):
        return [case for group in made for case in group]
