"""Every kind of argument passes through a package, and what older releases saved still runs."""

import enum
import inspect
import math
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from oracle import assert_close, assert_same

import stitchwork as sw
from stitchwork.graph.composite import composite
from stitchwork.graph.registry import BUILDERS
from stitchwork.runtime.packages.decoding import STRUCTURE

DATA = Path(__file__).parent / "data"


def before_and_after(path, build, *arrays):
    graph = sw.Graph()
    inputs = [graph.placeholder(x.shape, x.dtype) for x in arrays]
    built = build(*inputs)
    saved = sw.compile(inputs, built if isinstance(built, tuple) else [built], device="reference")
    saved.save(path)
    loaded = sw.load(path, device="reference")
    assert [y.shape for y in loaded.outputs] == [y.shape for y in saved.outputs]
    return zip(saved(*arrays), loaded(*arrays), strict=True)


class Axis(enum.IntEnum):
    COLUMNS = 1


X = np.arange(6, dtype=np.float32).reshape(2, 3) + 0.5
ARGUMENTS = {
    "mode": (lambda x, n: sw.round(x, ties=sw.Ties.AWAY), X + 0.5),
    "mode's number": (lambda x, n: sw.round(x, ties=1), X + 0.5),
    "user's enum": (lambda x, n: sw.sum(x, axis=Axis.COLUMNS), X.sum(1)),
    "NumPy type": (lambda x, n: sw.astype(x, np.int8), X.astype(np.int8)),
    "NumPy dtype": (lambda x, n: sw.astype(x, np.dtype(">f8")), X.astype(np.float64)),
    "Python type": (lambda x, n: sw.astype(x, bool), X != 0),
    "bfloat16": (lambda x, n: sw.astype(x, ml_dtypes.bfloat16), X.astype(ml_dtypes.bfloat16)),
    "NumPy ints in a slice": (lambda x, n: x[np.int8(1) :, : np.array(2)], X[1:, :2]),
    "huge bound": (lambda x, n: x[: 10**5000], X),
    "range": (lambda x, n: sw.permute_dims(x, range(1, -1, -1)), X.T),
    "minus zero": (lambda x, n: (x * -0.0, sw.full_like(x, -0.0)), X * -0.0),
    "infinity": (lambda x, n: (x - math.inf, sw.full_like(x, -math.inf)), X - math.inf),
    "NaN": (lambda x, n: (x + math.nan, sw.full_like(x, math.nan)), X + math.nan),
    "bool": (lambda x, n: sw.logical_xor(x > 2, True), X <= 2),
    "float64": (lambda x, n: sw.astype(x, float) * 0.1, X.astype(float) * 0.1),
    "uint64": (lambda x, n: sw.astype(n, sw.uint64) * (2**64 - 1), np.uint64(2**64 - 1)),
    "tensor as an axis": (lambda x, n: sw.sum(x, axis=n), X.sum(1)),
    "tensor as a size": (lambda x, n: sw.reshape(x, (n, -1)), X.reshape(1, 6)),
    "tensor as a shape": (lambda x, n: sw.reshape(x, sw.shape(x.T)), X.reshape(3, 2)),
    "tensor as a bound": (lambda x, n: x[:, n:], X[:, 1:]),
}


@pytest.mark.parametrize("kind", ARGUMENTS)
def test_every_kind_of_argument(tmp_path, kind):
    build, expected = ARGUMENTS[kind]
    for _, after in before_and_after(tmp_path / "op", build, X, np.int32(1)):
        assert_same(after, expected)


def test_what_a_package_cannot_hold_is_named(tmp_path):
    @composite()
    def homemade(x: "Tensor") -> "Tensor":  # noqa: F821
        return -x

    x = sw.Graph().placeholder(None)
    reasons = {homemade(x): "only Stitchwork's public ops", sw.sum(x, axis={0}): "type set"}
    for y, reason in reasons.items():
        with pytest.raises(sw.PackageError, match=rf"at test_package_ops.py:\d+: .*{reason}"):
            sw.compile([x], [y], device="reference").save(tmp_path / "op")


@pytest.mark.parametrize("dtype", [x for x in sw.DType if not x.is_plain], ids=str)
def test_constants_of_complex_and_sub_byte_types(tmp_path, dtype):
    values = np.array([[0, 1, 1], [1, 1, 0]]).astype(dtype.numpy)
    for _, after in before_and_after(tmp_path / "op", lambda x: x.graph.constant(values).T, X):
        assert_same(after, values.T)


def test_stored_names_never_change():
    """Files hold these words. A line may grow at its end, by a parameter that has a default."""
    lines = (DATA / "stored_names.txt").read_text().splitlines()
    pinned = {line.split()[0]: line.split()[1:] for line in lines}
    builders = {**BUILDERS, **STRUCTURE}
    assert len(builders) == len(BUILDERS) + len(STRUCTURE), "an op has a reserved name"
    parameters = {name: inspect.signature(f).parameters for name, f in builders.items()}
    modes = {name: kind for name, kind in vars(sw).items() if isinstance(kind, enum.EnumType)}
    current = {name: list(words) for name, words in parameters.items()} | {
        name: [member.lower() for member in kind.__members__]
        for name, kind in modes.items()
        if kind is sw.DType or kind.__module__.startswith("stitchwork.ops.")
    }
    lost = [(name, w) for name in pinned for w in pinned[name] if w not in current.get(name, ())]
    assert not lost, "old packages would no longer load"
    for name in pinned.keys() & parameters.keys():
        added = [p for word, p in parameters[name].items() if word not in pinned[name]]
        assert all(p.default is not p.empty for p in added), f"old packages lack {added} of {name}"
    new = [" ".join([name, *words]) for name, words in current.items() if name not in pinned]
    new += [f"{n} ... {w}" for n in pinned for w in current[n] if w not in pinned[n]]
    assert not new, "add to tests/data/stored_names.txt:\n" + "\n".join(new)


def test_a_package_of_version_1_still_runs(device):
    """tests/data/version_1.py made it. The file must never be rewritten."""
    path = DATA / "version_1.swpkg"
    assert [(x.name, x.platform, x.minimum_target) for x in sw.package_entries(path)] == [
        ("train", sw.DeploymentPlatform.MACOS, None),
        ("tour", sw.DeploymentPlatform.IOS, "17.0"),
    ]
    train, tour = sw.load(path, name=["train", "tour"], device=device)
    x, w = np.linspace(-1, 2, 12, dtype=np.float32).reshape(4, 3), np.arange(6).reshape(3, 2) / 8
    assert_close(train(x=x)[0], np.sum((x @ w) ** 2))
    w -= 0.01 * 2 * x.T @ x @ w

    results = dict(zip([y.name for y in tour.outputs], tour(x=x, n=3), strict=True))

    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, [(0, 1), (0, 1)]), (2, 2))
    expected = {
        "softmax": np.exp(x @ w) / np.exp(x @ w).sum(1, keepdims=True),
        "where": np.where(x > 0, x, -np.inf),
        "index": x[::-1, None, 1:3],
        "pad": np.pad(x, [(0, 1), (1, 0)], constant_values=np.nan),
        "conv2d": np.einsum("ijkl,kl->ij", windows, [[1, 2], [3, 4]])[None, :, :, None],
        "moments": x.var(0),
        "concat": np.concatenate([x, x[:, [2, 0]]], axis=1),
        "round": np.array([1, -2, 3], np.int8),
        "uint64": np.uint64(2**64 - 3),
        "empty": np.zeros((0, 2), bool),
        "reshape": x.reshape(3, -1),
        "argwhere": np.argwhere(x > 1),
        "cond": -x,
        "while_loop": 4,
        "for_loop": x + (1 + 3 + 5),
        "call": 2 * x,
        "after": 8,
    }
    assert list(results) == list(expected)
    for name, values in expected.items():
        assert_close(results[name], values, name)
