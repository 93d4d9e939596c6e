"""Files as exporters and downloads leave them."""

import gzip
import subprocess
import sys

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnx_support import parse

import stitchwork as sw

LINEAR = "g (float[N, 2] x) => (float[N, 2] y) { y = MatMul (x, w) }"
SWAP = np.float32([[0, 1], [1, 0]])


def result(model, *feeds, **named):
    return [y.tolist() for y in sw.from_onnx(model).compile("reference")(*feeds, **named)]


def test_declared_extents_bind_nothing_but_numbers():
    model = parse(
        "g (float[7] a, float[7] b, float[7] c) => (float[1] y) { y = Concat <axis = 0> (a, b, c) }"
    )
    a, b, c = (x.type.tensor_type.shape.dim[0] for x in model.graph.input)
    a.dim_param, b.dim_param, c.dim_value = "?", "?", -1

    assert [x.shape for x in sw.from_onnx(model).inputs] == [(None,)] * 3
    assert result(model, [1], [2, 3], []) == [[1, 2, 3]]


def test_what_the_outputs_do_not_need_does_not_matter():
    model = parse(
        """g (float[N, 2] x, int64[3] unused, float[2, 2] w) => (float[N, 2] y) {
            y = Neg (product)
            dead = com.example.Unknown (x, words)
            product = MatMul (x, w)
        }""",
        w=SWAP,
        words=["never", "read"],
    )
    model.opset_import.extend(
        [helper.make_opsetid("com.microsoft", 1), helper.make_opsetid("ai.onnx.ml", 99)]
    )
    model.opset_import[0].domain = "ai.onnx"

    assert [x.name for x in sw.from_onnx(model).inputs] == ["x", "unused"]
    assert result(model, [[1, 2]], [0, 0, 0]) == [[[-2, -1]]]


def test_an_output_may_be_an_input_an_initializer_or_another_output():
    model = parse(
        "g (bool[1] x) => (bool[1] x, float[2, 2] w, bool[1] a, bool[1] b)"
        "{ a = Identity (x) b = Identity (a) }",
        w=SWAP,
    )
    assert [y.name for y in sw.from_onnx(model).outputs] == ["x", "w", "a", "b"]
    assert result(model, x=[True]) == [[True], SWAP.tolist(), [True], [True]]


@pytest.mark.parametrize(
    "name", ["input:0", "onnx::Add_1", "1", "self", 'a"\n*/ <b>\x1b[0m', "é/名"]
)
def test_any_name_stays_text(compiled_device, tmp_path, name):
    model = parse(LINEAR, w=SWAP)
    model.graph.input[0].name = model.graph.node[0].input[0] = model.graph.node[0].name = name
    sw.from_onnx(model).compile(compiled_device).save(tmp_path / "saved")

    loaded = sw.load(tmp_path / "saved", device=compiled_device)

    assert loaded(**{name: [[1, 2]]})[0].tolist() == [[2, 1]]
    assert f"model:{name!r}" in str(loaded.explain())


def test_all_unsupported_operators_are_named_together():
    model = parse(
        """g (float x, bool c) => (float y) {
            a = com.example.First (x)
            b = local.Wrapper (a)
            y = If <then_branch = t () => (float r) { r = Third (b) },
                    else_branch = e () => (float s) { s = com.example.First (b) }> (c)
        }
        <domain: "local", opset_import: ["": 21]>
        Wrapper (x) => (y) { y = Second (x) }"""
    )
    with pytest.raises(sw.OnnxError) as raised:
        sw.from_onnx(model)
    assert str(raised.value) == (
        "these operators are not supported: 'Second' (opset 21), 'Third' (opset 21),"
        " 'com.example.First' (opset not imported)"
    )


@pytest.mark.parametrize(
    ("nodes", "opset", "message"),
    [
        ("y = Neg (x)", 99, r"'Neg' \(opset 99\)"),
        ("y = Add <broadcast = 1> (x, x)", 6, "Add node 'y'.*not supported.*broadcast"),
        ("y = Add (x)", 21, "Add node 'y'.*missing"),
        ('y = Conv (x, "")', 21, "Conv node 'y'.*missing.*weights"),
        ("y = Neg (nothing)", 21, "gives the value 'nothing'"),
        ("a = Neg (y) y = Neg (a)", 21, "depends on itself"),
        ("a, y = Neg (x)", 21, "2 outputs"),
        ("y = MatMul (x, x)", 21, r"(?s)MatMul node 'y'.*float32\[2, 3\]"),
        ('y = Softmax <axis = "last"> (x)', 21, "Softmax node 'y'.*axis"),
        ("y = Split <num_outputs = 2> (x)", 21, "num_outputs is 2"),
        ('y = Einsum <equation = "ij->k"> (x)', 21, "the result's letters"),
        ("y = Conv <kernel_shape = [2]> (x, x)", 21, r"must have the shape \[\?, \?, 2\]"),
        ("y = GRU <hidden_size = 4> (x, x, x)", 21, r"W must have the shape \[1, 12, \?\]"),
        ("y = QuantizeLinear <block_size = 2> (x, x)", 21, r"scale must have the shape \[2, 2\]"),
        ("y = Cast <to = 17> (x)", 21, "FLOAT8E4M3FN is not supported"),
        ('y = DepthToSpace <blocksize = 1, mode = "?"> (x)', 21, "mode must be one of"),
    ],
)
def test_a_faulty_node_is_named(nodes, opset, message):
    with pytest.raises(sw.OnnxError, match=message):
        sw.from_onnx(parse(f"g (float[2, 3] x) => (float[] y) {{ {nodes} }}", opset))


def test_an_error_in_a_run_names_the_node(tmp_path):
    model = parse("g (float[N] a, float[M] b) => (float[] y) { [join] y = Add (a, b) }")
    onnx.save(model, tmp_path / "net.onnx")
    with pytest.raises(sw.ShapeError, match=r"at net\.onnx:'join'"):
        result(tmp_path / "net.onnx", [1, 2], [1, 2, 3])


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda good: b"", "it is empty"),
        (lambda good: good[:-30], "cut short"),
        (lambda good: b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a", "Git LFS"),
        (lambda good: b"<!DOCTYPE html><html></html>", "web page"),
        (gzip.compress, "gzip"),
        (lambda good: numpy_helper.from_array(np.int8(1)).SerializeToString(), "no graph"),
    ],
)
def test_another_file_is_explained(tmp_path, spoil, message):
    (tmp_path / "model.onnx").write_bytes(spoil(parse(LINEAR, w=SWAP).SerializeToString()))
    with pytest.raises(sw.OnnxError, match=message):
        sw.from_onnx(tmp_path / "model.onnx")


def test_what_is_no_file_is_explained(tmp_path):
    for source, message in [(tmp_path, "directory"), (tmp_path / "?", "No such"), (3, "not int")]:
        with pytest.raises(sw.OnnxError, match=message):
            sw.from_onnx(source)


def test_a_damaged_byte_gives_a_model_or_an_onnx_error(tmp_path):
    text = "g (float[N, 2] x) => (y) { a = Gemm <transB = 1> (x, w) y = Flatten <axis = 1> (a) }"
    good, refused = parse(text, w=SWAP).SerializeToString(), 0
    for place in range(len(good)):
        for byte in (0, 0xFF, good[place] ^ 1):
            (tmp_path / "m").write_bytes(good[:place] + bytes([byte]) + good[place + 1 :])
            try:
                sw.from_onnx(tmp_path / "m")
            except sw.OnnxError:
                refused += 1
    assert len(good) < refused < 3 * len(good)


def saved_apart(folder, location="weights.bin", **entries):
    """The model's path. Its weights say that they are at `location`, which is not written."""
    model = parse(LINEAR, w=SWAP)
    (weights,) = model.graph.initializer
    weights.ClearField("raw_data")
    weights.data_location = weights.EXTERNAL
    for key, value in {"location": location, **entries}.items():
        weights.external_data.add(key=key, value=str(value))
    folder.mkdir(exist_ok=True)
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return folder / "model.onnx"


def test_external_data_is_read(tmp_path):
    codes = np.array([[1, -8, 7]], ml_dtypes.int4)
    model = parse(
        "g (float[1, 2] x) => (y, z) { y = MatMul (x, w) z = Cast <to = 1> (codes) }",
        w=SWAP,
        codes=codes,
    )
    onnx.save(
        model, tmp_path / "my model.ONNX", "protobuf", save_as_external_data=True, size_threshold=0
    )

    assert result(str(tmp_path / "my model.ONNX"), [[1, 2]]) == [[[2, 1]], [[1, -8, 7]]]
    with pytest.raises(sw.OnnxError, match="pass the model's path"):
        sw.from_onnx(model)


def test_a_download_cache_may_link_to_the_model_and_its_data(tmp_path):
    model = saved_apart(tmp_path / "blobs")
    SWAP.tofile(tmp_path / "blobs/0123")
    (tmp_path / "snapshot").mkdir()
    (tmp_path / "snapshot/model.onnx").symlink_to(model)
    (tmp_path / "snapshot/weights.bin").symlink_to("../blobs/0123")

    assert result(tmp_path / "snapshot/model.onnx", [[1, 2]]) == [[[2, 1]]]


@pytest.mark.parametrize(
    "location", ["../other.bin", "..\\other.bin", "{}/other.bin", "link.bin", "up/other.bin"]
)
def test_external_data_outside_the_folder_is_refused(tmp_path, location):
    SWAP.tofile(tmp_path / "other.bin")
    path = saved_apart(tmp_path / "model", location.format(tmp_path))
    (path.parent / "link.bin").symlink_to(tmp_path / "other.bin")
    (path.parent / "up").symlink_to(tmp_path)
    with pytest.raises(sw.OnnxError, match="outside the model's folder"):
        sw.from_onnx(path)


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"location": "gone.bin"}, "'gone.bin' is missing"),
        ({"offset": 4}, "16 bytes at offset 4"),
        ({"offset": -4}, "16 bytes at offset -4"),
        ({"length": 8}, "16 bytes at offset 0"),
    ],
)
def test_faulty_external_data_is_explained(tmp_path, entries, message):
    SWAP.tofile(tmp_path / "weights.bin")
    with pytest.raises(sw.OnnxError, match=f"initializer 'w'.*{message}"):
        sw.from_onnx(saved_apart(tmp_path, **entries))


@pytest.mark.parametrize("indices", [[1, 2], [[0, 1], [1, 0]]])
def test_a_sparse_initializer_is_read(indices):
    model = parse(LINEAR)
    parts = (
        numpy_helper.from_array(np.float32([1, 1]), "w"),
        numpy_helper.from_array(np.array(indices)),
    )
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [2, 2]))
    assert result(model, [[1, 2]]) == [[[2, 1]]]


def test_without_the_extra_the_error_names_it():
    program = "import sys, stitchwork as sw; sys.modules.setdefault('onnx'); sw.from_onnx('m.onnx')"
    run = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "OnnxError: ONNX models need `pip install 'stitchwork[onnx]'`" in run.stderr
