"""Runs functions of tensors, and compares them with PyTorch in float64."""

import ml_dtypes
import numpy as np
import torch

import stitchwork as sw

torch.set_num_threads(1)

bfloat16 = np.dtype(ml_dtypes.bfloat16)
HALVES = ["float16", "bfloat16"]
FLOATS = ["float32", "float64", *HALVES]
INTEGERS = ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]
DTYPES = [*FLOATS, *INTEGERS, "bool"]

TOLERANCE = {"float64": 1e-12, "float32": 5e-6, "float16": 2e-3, "bfloat16": 1.6e-2}
"""Relative to an element's magnitude plus its array's typical one. Other types must be exact."""


def normal(rng, *shape, dtype="float32"):
    return np.asarray(rng.standard_normal(shape)).astype(dtype)


def uniform(rng, low, high, *shape, dtype="float32"):
    return np.asarray(rng.uniform(low, high, shape)).astype(dtype)


def assert_close(actual, expected, label="", *, each=False):
    """With `each`, an element's error is measured against that element alone."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert actual.shape == expected.shape, label
    if actual.dtype.name not in TOLERANCE:
        np.testing.assert_array_equal(actual, expected, err_msg=label)
        return
    tolerance, expected = TOLERANCE[actual.dtype.name], expected.astype(np.float64)
    with np.errstate(over="ignore"):
        rounded = expected.astype(actual.dtype).astype(np.float64)
    finite = np.abs(expected[np.isfinite(rounded)])
    typical = 0 if each or not finite.size else np.sum(finite / finite.size)
    floor = float(ml_dtypes.finfo(actual.dtype).smallest_subnormal)
    np.testing.assert_allclose(
        actual.astype(np.float64),
        np.where(np.isinf(rounded), rounded, expected),
        rtol=tolerance,
        atol=tolerance * typical + floor,
        err_msg=label,
    )


def assert_same(actual, expected, label=""):
    """The same type and the same values, down to the sign of a zero."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), label
    if actual.dtype.name in TOLERANCE:
        with np.errstate(invalid="ignore"):  # Signalling NaNs.
            actual, expected = actual.astype(np.float64), expected.astype(np.float64)
        signs = (np.signbit(x) & (x == 0) for x in (actual, expected))
        np.testing.assert_array_equal(*signs, err_msg=f"{label}: the sign of a zero")
    np.testing.assert_array_equal(actual, expected, err_msg=label)


def run(device, function, *arrays):
    """`function` of one placeholder per array. It may give a tensor, a list or a dictionary."""
    graph = sw.Graph()
    feeds = {graph.placeholder(x.shape, x.dtype): x for x in arrays}
    built = function(*feeds)
    if isinstance(built, sw.Tensor):
        return np.asarray(sw.run(feeds, [built], device=device)[0])
    outputs = list(built.values() if isinstance(built, dict) else built)
    results = [np.asarray(y) for y in sw.run(feeds, outputs, device=device)]
    return dict(zip(built, results, strict=True)) if isinstance(built, dict) else results


def check_exactly(device, table, *arrays):
    """Each of `table`'s (ours, NumPy's) pairs gives the very same result."""
    results = run(device, lambda *xs: {name: f(*xs) for name, (f, _) in table.items()}, *arrays)
    for name, (_, theirs) in table.items():
        with np.errstate(all="ignore"):
            assert_same(results[name], theirs(*arrays), str(name))


def check(device, ours, theirs, *arrays, order=1):
    """`ours` agrees with the PyTorch function `theirs`, and so do its derivatives up to `order`."""
    check_table(device, {"result": (ours, theirs)}, *arrays, order=order)


def check_table(device, table, *arrays, order=1):
    """`check` for several (ours, theirs) pairs, in one graph."""
    Comparison(device, table, [(x.shape, x.dtype) for x in arrays], order)(*arrays)


class Comparison:
    """One executable for a table of functions and their derivatives. Calling it checks a run."""

    def __init__(self, device, table, types, order=1):
        self._table, self._order = table, order
        graph = sw.Graph()
        inputs = [graph.placeholder(*type) for type in types]
        self._extras, self._outputs = {}, {}

        def new_seed(label, like):
            self._extras[label] = graph.placeholder(like.shape, like.dtype)
            return self._extras[label]

        for name, (ours, _) in table.items():
            self._outputs |= _derivatives(name, ours(*inputs), inputs, order, new_seed)
        self.executable = sw.compile(
            [*inputs, *self._extras.values()], list(self._outputs.values()), device=device
        )

    def __call__(self, *arrays):
        rng = np.random.default_rng(0)
        inputs, seeds, expected = [in_torch(x) for x in arrays], {}, {}

        def new_seed(label, like):
            seeds[label] = normal(rng, *like.shape, dtype=self._extras[label].dtype.name)
            return in_torch(seeds[label])

        for name, (_, theirs) in self._table.items():
            expected |= _derivatives(name, theirs(*inputs), inputs, self._order, new_seed)
        results = self.executable(*arrays, *seeds.values())
        assert list(expected) == list(self._outputs)
        for (label, tensor), result in zip(self._outputs.items(), results, strict=True):
            assert result.dtype is tensor.dtype, label
            if tensor.shape is not None:
                extents = zip(tensor.shape, result.shape, strict=True)
                assert all(declared in (None, extent) for declared, extent in extents), label
            assert_close(result, expected[label].detach().clone().numpy(force=True), label)


def in_torch(array):
    if array.dtype.name in TOLERANCE:
        return torch.tensor(array.astype(np.float64), requires_grad=True)
    return torch.tensor(array if array.dtype == bool else array.astype(np.int64))


def _is_float(x):
    return x.is_floating_point() if torch.is_tensor(x) else x.dtype.name in TOLERANCE


def _gradients(y, xs, seed):
    if not torch.is_tensor(y):
        return sw.gradients(y, xs, seed=seed)
    if not y.requires_grad:
        return [torch.zeros_like(x) for x in xs]
    return torch.autograd.grad(y, xs, seed, create_graph=True, materialize_grads=True)


def _derivatives(name, y, inputs, order, new_seed):
    """A value and its derivatives by label. Upstream gradients are random: ones can hide faults."""
    found = {f"{name}": y}
    xs = [x for x in inputs if _is_float(x)]
    if order == 0 or not xs or not _is_float(y):
        return found
    upstream = new_seed(f"{name}, upstream", y)
    grads = _gradients(y, xs, upstream)
    found |= {f"{name}, gradient {k}": grad for k, grad in enumerate(grads)}
    if order == 2:
        # The upstream gradient counts as an input, or a linear op would have only zeros here.
        terms = [
            _gradients(grad, [*xs, upstream], new_seed(f"{name}, direction {k}", grad))
            for k, grad in enumerate(grads)
        ]
        for k, parts in enumerate(zip(*terms, strict=True)):
            found[f"{name}, second derivative {k}"] = sum(parts[1:], parts[0])
    return found
