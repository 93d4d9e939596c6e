"""The files that `stitchwork run` reads and writes, clean or as people really have them."""

import gzip
import os
import pickle
import re
import zipfile
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch
import torch
from command_line import document, failure, printed, save_package

import stitchwork as sw
from stitchwork.cli import array_files

X = np.arange(6, dtype=np.float32).reshape(2, 3) / 4
K = np.int64([1, 2, 3])
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("STITCHWORK_DEVICE", "reference")
    inputs = {"x": [(None, 3)], "k": [(3,), "int64"]}
    save_package("m.swpkg", inputs, lambda x, k: {"y": x - sw.astype(k, "float32")})
    np.save("x.npy", X)
    np.save("k.npy", K)


def result(*inputs, model="m.swpkg"):
    printed("run", model, *inputs, "--output", "y.npy")
    return np.load("y.npy").tolist()


def copier(name, shape, dtype):
    return save_package("copy.swpkg", {name: [shape, dtype]}, lambda x: {name: x})


@pytest.mark.parametrize(
    "inputs",
    [
        ["x.npy", "k.npy"],
        ["k=k.npy", "x=x.npy"],
        ["k.npy", "x=x.npy"],
        ["both.npz"],
        ["compressed.npz"],
        ["unnamed.npz"],
        ["both.safetensors"],
        ["x=both.npz", "k=both.safetensors"],
        ["x=other_name.npz", "k.npy"],
        ["x.npy", "k=[1, 2, 3]"],
        ["x=~/x.npy", "k.npy"],
    ],
    ids=" ".join,
)
def test_ways_to_give_inputs(inputs, monkeypatch):
    monkeypatch.setenv("HOME", os.getcwd())
    np.savez("both.npz", k=K, x=X, notes=np.array([{}]))
    np.savez_compressed("compressed.npz", k=K, x=X)
    np.savez("unnamed.npz", X, K)
    np.savez("other_name.npz", image=X)
    safetensors.torch.save_file({"x": torch.tensor(X), "k": torch.tensor(K)}, "both.safetensors")
    assert result(*inputs) == (X - K).tolist()


def test_a_number_fills_an_input():
    assert result("x.npy", "k=-7") == (X + 7).tolist()
    assert result("x=.5", "k=+1", "--shape", "x=1x3") == [[-0.5] * 3]


def test_lists_are_spelled_as_in_json_or_python():
    assert result("x=[[.5, 1., 2e0,]]", "k=[true, False, 0]") == [[-0.5, 1, 2]]


@pytest.mark.parametrize(
    ("x", "k"),
    [
        (np.asfortranarray(X), K),
        (X.astype(">f4"), K.astype(">i8")),
        (np.asfortranarray(X, ">f8"), K.astype(np.int32)),
        (X.astype(np.float16), K.astype(np.uint8)),
        (X, K.astype(np.float64)),
    ],
    ids=["Fortran", "big-endian", "wider and narrower", "small", "whole floats"],
)
def test_other_layouts_and_types(x, k):
    np.save("x.npy", x)
    np.savez("k.npz", k=k)
    assert result("x.npy", "k.npz") == (X - K).tolist()


@pytest.mark.parametrize("name", ["X.NPY", "my x.npy", "lr=0.1.npy", "x", "x.npz", "é[1].npy"])
def test_the_content_tells_the_format(name):
    Path("x.npy").rename(name)
    Path("m.swpkg").rename("my model.ONNX")
    for argument in (name, f"x={name}"):
        assert result(argument, "k.npy", model="my model.ONNX") == (X - K).tolist()


@pytest.mark.parametrize(
    ("name", "values", "message"),
    [
        ("k", K + 0.5, "it holds float64 values that are not int64"),
        ("k", np.uint64([2**63, 0, 0]), "it holds uint64 values that are not int64"),
        ("k", [np.nan] * 3, "it holds float64 values that are not int64"),
        ("x", X * np.float64(1e300), "it holds float64 values that are too large for float32"),
        ("x", X * 1j, "it holds complex64 values that are not float32"),
        ("x", X.astype("U4"), "values that are not float32"),
        ("x", X.astype(ml_dtypes.bfloat16), "it holds void16 values that are not float32"),
        ("x", X.T, "input 'x' (float32[?, 3]) cannot take 'x.npy': its shape is [3, 2]"),
    ],
)
def test_values_that_do_not_fit(name, values, message):
    np.save(name, values)
    assert message in failure("run", "m.swpkg", "x.npy", "k.npy")


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        (["x.npy"], "no values for 'k' (int64[3]); give each as NAME=FILE.npy"),
        (["x.npy", "k.npy", "k.npy"], "no input is left for 'k.npy'; the model takes 'x', 'k'"),
        (["X=x.npy"], "there is no input 'X'; the model takes 'x', 'k'"),
        (["x=x.npy", "x=k.npy"], "input 'x' (float32[?, 3]) is given twice: 'x.npy', 'k.npy'"),
        (["other.npz"], "no array in 'other.npz' has an input's name; it has 'a', 'b'"),
        (["x=other.npz"], "'other.npz' has no array 'x'; it has 'a', 'b'"),
        (["x="], "a file or a number must follow 'x='"),
        (["x.npy", "k=[1, 2"], "'[1, 2' is no file, and no list of numbers"),
        (["x=1", "k=1"], "a number needs a shape to fill, as in --shape x=1x3"),
        (["absent.npy"], "cannot read 'absent.npy': No such file or directory"),
        (["."], "cannot read '.': it is a folder"),
        (["m.swpkg"], "it is a Stitchwork package, not an .npy"),
    ],
)
def test_inputs_that_cannot_be_matched(inputs, message):
    np.savez("other.npz", a=X, b=K)
    assert message in failure("run", "m.swpkg", *inputs)


@pytest.mark.parametrize("name", ["x.npy", "x.npz", "x.safetensors", "m.swpkg"])
@pytest.mark.parametrize("kept", [20, -1])
def test_truncated_files(name, kept):
    np.savez("x.npz", x=X)
    safetensors.numpy.save_file({"x": X}, "x.safetensors")
    Path(name).write_bytes(Path(name).read_bytes()[:kept])
    message = failure("run", "m.swpkg", "k=1", f"x={name}")
    assert re.match(f"cannot read '{name}': it is truncated", message)


def test_an_npy_file_with_more_than_its_array():
    with open("x.npy", "ab") as file:
        np.save(file, X)
    assert "it goes on after its array" in failure("run", "m.swpkg", "x.npy", "k.npy")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (LFS_POINTER, "a Git LFS pointer (fetch the file with `git lfs pull`)"),
        (b"\n<!DOCTYPE html><title>404</title>", "a web page"),
        (gzip.compress(b"data"), "compressed with gzip"),
        (pickle.dumps(X), "a Python pickle"),
        (b"\x14\0\0\0ORTM\0\0", "in ONNX Runtime's own .ort format"),
        (b"1,2,3\n4,5,6\n", "of an unknown format"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_something_else_in_a_files_place(content, cause):
    for name in ("m.onnx", "x.npy"):
        Path(name).write_bytes(content)
    assert failure("run", "m.onnx").startswith(f"cannot load 'm.onnx': it is {cause}")
    assert failure("run", "m.swpkg", "x.npy").startswith(f"cannot read 'x.npy': it is {cause}")


def test_what_was_meant_as_a_package_is_diagnosed_as_one():
    Path("m.swpkg").write_text(Path("m.swpkg").read_text("latin-1"), "utf-16")
    assert "converted as if it were text" in failure("inspect", "m.swpkg")
    Path("m.mpsgraphpackage").mkdir()
    assert "only MPSGraph reads" in failure("inspect", "m.mpsgraphpackage")


def test_pytorch_files_that_cannot_be_used():
    torch.save({"x": torch.tensor(X)}, "x.pt")
    safetensors.torch.save_file({"x": torch.tensor(X).to(torch.float8_e4m3fn)}, "x.safetensors")
    assert "it is a PyTorch checkpoint" in failure("run", "x.pt")
    assert "safetensors file without a graph" in failure("run", "x.safetensors")
    assert "'x' is of type F8_E4M3" in failure("run", "m.swpkg", "x.safetensors", "k=1")


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


@pytest.mark.parametrize(("save", "name"), [(np.save, "x.npy"), (np.savez, "x.npz")])
def test_pickled_arrays_are_never_loaded(save, name):
    save(name, np.array([MakesAFolder()]))
    assert "pickled Python objects" in failure("run", "m.swpkg", name, "k=1")
    assert not Path("unpickled").exists()


@pytest.mark.parametrize("name", ["onnx::Add_1", "a/b", "/a", "file", "a=b", "y.npy", "größe"])
@pytest.mark.parametrize(
    ("file", "load"), [("Y.NPZ", np.load), ("y.safetensors", safetensors.numpy.load_file)]
)
def test_any_name_survives(name, file, load):
    model = copier(name, (2, 3), "float32")
    printed("run", model, f"{name}=x.npy", "-o", file)
    assert {key: values.tolist() for key, values in load(file).items()} == {name: X.tolist()}
    assert result(file, model=model) == X.tolist()


def test_inputs_and_outputs_without_a_name_of_their_own():
    x = sw.Graph().placeholder((2, 3))
    y = -x
    y.name = "output_0"
    sw.compile([x], [x + 1, y, y]).save("m.swpkg")
    printed("run", "m.swpkg", "input_0=x.npy", "-o", "y.npz")
    saved = {name: values[0, 1] for name, values in np.load("y.npz").items()}
    assert saved == {"output_0_": 1.25, "output_0": -0.25, "output_2": -0.25}


def test_bfloat16_survives():
    values = torch.tensor([1.5, -3e38, 1e-30], dtype=torch.bfloat16)
    model = copier("b", (3,), "bfloat16")
    safetensors.torch.save_file({"b": values}, "b.safetensors")
    np.save("b.npy", values.float().numpy().astype(ml_dtypes.bfloat16))

    for source in ("b.safetensors", "b.npy", "y.npy"):
        printed("run", model, source, "-o", "y.safetensors")
        saved = safetensors.torch.load_file("y.safetensors")["b"]
        assert saved.dtype == torch.bfloat16 and torch.equal(saved, values)
        if source != "y.npy":  # NumPy has no name for the type, so its files get float32.
            assert result(source, model=model) == values.tolist()


@pytest.mark.parametrize("dtype", sw.DType)
def test_every_type_can_be_saved_and_read_back(dtype):
    model = copier("v", (3,), dtype)
    for file in ["v.npz"] if dtype is sw.complex128 else ["v.npz", "v.safetensors"]:
        (summary,) = document("run", model, "v=[1, 0, 1]", "-o", file)["outputs"]
        assert (summary["dtype"], summary["mean"]) == (dtype.name, 2 / 3)
        assert result(file, model=model) == [1, 0, 1]


def test_what_safetensors_cannot_hold():
    message = failure("run", copier("z", (), "complex128"), "z=1", "-o", "z.safetensors")
    assert message.endswith("safetensors cannot hold 'z' (complex128); use .npz")


@pytest.mark.parametrize(
    ("output", "reason"),
    [
        ("x.npy", "the command reads that file"),
        ("link.npy", "the command reads that file"),
        ("m.safetensors", "the command reads that file"),
        ("y.txt", "the name must end in .npz or .npy or .safetensors"),
        ("absent/y.npz", "there is no folder 'absent'"),
    ],
)
def test_outputs_that_are_refused(output, reason):
    Path("link.npy").symlink_to("k.npy")
    Path("m.swpkg").rename("m.safetensors")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    message = failure("run", "m.safetensors", "x.npy", "k.npy", "-o", output)
    assert message == f"cannot write {output!r}: {reason}"
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_an_npy_file_takes_one_output():
    save_package("m.swpkg", {"x": [(2, 3)]}, lambda x: {"a": x + 1, "b": x + 2})
    assert "the model has 2 outputs" in failure("run", "m.swpkg", "x.npy", "-o", "y.npy")


def test_a_failed_write_leaves_the_old_file(monkeypatch):
    def fill_the_disk(file, values):
        file.write(b"half")
        raise OSError(28, "No space left on device")

    np.savez("y.npz", old=X)
    before = sorted(os.listdir())
    monkeypatch.setattr(array_files.np, "save", fill_the_disk)
    message = failure("run", "m.swpkg", "x.npy", "k.npy", "-o", "y.npz")
    assert message == "cannot write 'y.npz': No space left on device"
    assert zipfile.ZipFile("y.npz").namelist() == ["old.npy"]
    assert sorted(os.listdir()) == before
