"""What each of the commands that take a model does and prints."""

import itertools
import json
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest
from command_line import call, document, failure, printed, rows, save_onnx, save_package

import stitchwork as sw
from stitchwork.cli.commands import bench
from stitchwork.cli.feeds import sample_feeds
from stitchwork.cli.models import open_model

W, X = np.random.default_rng(0).standard_normal((2, 8, 8), np.float32)
W = W[:, :4]
Y = np.maximum(X @ W, 0)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("STITCHWORK_DEVICE", "reference")
    np.save("x.npy", X)
    save_onnx("m.onnx", W)
    save_package("m.swpkg", {"x": [(None, 8)]}, lambda x: {"y": sw.relu(x @ x.graph.constant(W))})


@pytest.fixture(params=["m.onnx", "m.swpkg"])
def model(request):
    return request.param


@pytest.fixture
def encoder():
    inputs = {"ids": [(None, None), "int64"], "mask": [(None, None), "bool"], "scale": [(2,)]}
    return save_package("e.swpkg", inputs, lambda ids, mask, scale: {"y": sw.where(mask, ids, 0)})


def output_of(*arguments):
    printed("run", *arguments, "--output", "y.npy")
    return np.load("y.npy")


def test_run(model, device):
    report = document("run", model, "x.npy", "--device", device, "--output", "y.npz")
    assert report["device"].startswith(device)
    np.testing.assert_allclose(np.load("y.npz")["y"], Y, atol=1e-5)


@pytest.mark.parametrize(("precision", "epsilon"), [("float16", 2**-10), ("bfloat16", 2**-7)])
def test_precision(compiled_device, precision, epsilon):
    y = output_of("m.swpkg", "x.npy", "--device", compiled_device, "--precision", precision)
    assert y.dtype == np.float32 and epsilon / 100 < np.abs(y - Y).max() < epsilon * 10


def test_debug_nans(device):
    save_package("m.swpkg", {"x": [(2,)]}, lambda x: {"y": sw.log(x) + 1})
    message = failure("run", "m.swpkg", "x=[1, -1]", "--debug-nans", "--device", device)
    assert message.startswith("log") and "NaN" in message


def test_run_summarizes_the_finite_values_and_counts_the_rest():
    save_package("m.swpkg", {"x": [(6,)]}, lambda x: {"y": x, "none": x[:0]})
    np.save("x.npy", [np.nan, 1, -np.inf, 2.5, np.inf, -2])
    y, none = document("run", "m.swpkg", "x.npy")["outputs"]
    assert y == {
        **{"name": "y", "dtype": "float32", "shape": [6], "min": -2, "mean": 0.5, "max": 2.5},
        **{"nans": 1, "infinities": 2, "first_values": [None, 1, None, 2.5]},
    }
    assert (none["shape"], none["mean"], none["first_values"]) == ([0], None, [])
    assert printed("run", "m.swpkg", "x.npy").splitlines() == [
        "Output  Type        Min  Mean  Max  Values",
        "y       float32[6]   -2   0.5  2.5  nan 1 -inf 2.5 ... (1 NaN) (2 infinite)",
        "none    float32[0]    -     -    -",
    ]


def test_run_keeps_every_digit_of_an_integer():
    save_package("m.swpkg", {"n": [(), "int64"]}, lambda n: {"y": n + 1})
    assert document("run", "m.swpkg", f"n={2**62}")["outputs"][0]["max"] == 2**62 + 1


def test_a_failure_of_the_graph_is_one_line():
    save_package("m.swpkg", {"x": [(None, None)]}, lambda x: {"y": x @ x})
    np.save("x.npy", X[:3])
    assert failure("run", "m.swpkg", "x.npy").startswith("matmul: the inner extents 8 and 3")


def test_entries():
    save_package("m.swpkg", {"x": [(None, 8)]}, lambda x: {"z": -x}, name="negate", append=True)
    np.testing.assert_array_equal(output_of("m.swpkg", "x.npy"), -X)
    np.testing.assert_allclose(output_of("m.swpkg", "x.npy", "--entry", "main"), Y, atol=1e-5)

    report = document("inspect", "m.swpkg", "--entry", "main")
    assert [entry["name"] for entry in report["entries"]] == ["main", "negate"]
    assert (report["entry"], report["outputs"][0]["name"]) == ("main", "y")
    assert ["negate", "(shown)", sw.__version__, "x", "z"] in rows("inspect", "m.swpkg")

    assert failure("run", "m.swpkg", "--entry", "a").endswith("no entry 'a', only 'main', 'negate'")
    assert "only a package has entries" in failure("run", "m.onnx", "--entry", "main")


@pytest.mark.parametrize(("flags", "variables"), [([], 0), (["--variables"], 1)])
def test_convert(flags, variables):
    Path("m.swpkg").unlink()
    assert printed("convert", "m.onnx", *flags).startswith("Wrote m.swpkg (")
    executable = sw.load("m.swpkg")
    np.testing.assert_allclose(executable(x=X)[0], Y, atol=1e-5)
    assert len(executable.variables) == variables


def test_convert_replaces_only_what_it_is_told_to():
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert "'m.swpkg' exists; name it with --output" in failure("convert", "m.onnx")
    assert "the command reads that file" in failure("convert", "m.onnx", "-o", "m.onnx")
    assert "must end in .swpkg" in failure("convert", "m.onnx", "-o", "x.npy")
    assert "'m.swpkg' has an entry 'main'" in failure("convert", "m.onnx", "--append")
    assert "is a package already" in failure("convert", "m.swpkg", "-o", "other.swpkg")
    assert {path: path.read_bytes() for path in Path().iterdir()} == before

    printed("convert", "m.onnx", "--entry", "second", "--append")
    assert [entry.name for entry in sw.package_entries("m.swpkg")] == ["main", "second"]
    printed("convert", "m.onnx", "--entry", "only", "-o", "m.swpkg")
    assert [entry.name for entry in sw.package_entries("m.swpkg")] == ["only"]


@pytest.mark.parametrize(
    "arguments",
    [
        "run m.onnx x.npy -o w.safetensors",
        "convert m.onnx -o w.swpkg",
        "inspect m.onnx --svg w.svg",
        "profile m.onnx x.npy --trace w.json",
    ],
)
def test_external_data_is_never_replaced(arguments):
    data = Path(arguments.split()[-1])
    options = {"save_as_external_data": True, "location": data.name, "size_threshold": 0}
    onnx.save(onnx.load("m.onnx"), "m.onnx", **options)
    assert failure(*arguments.split()).endswith("the command reads that file")
    assert data.read_bytes() == W.tobytes()


def test_inspect_shows_what_it_can_of_a_model_that_cannot_be_imported():
    proto = onnx.load(save_onnx("odd.onnx", W, activation="Unheard"))
    proto.graph.output[0].type.tensor_type.elem_type = onnx.TensorProto.STRING
    onnx.save(proto, "odd.onnx")
    status, out, err = call("inspect", "odd.onnx")
    assert status == 1 and "not supported: 'Unheard'" in err
    for row in ("x float32[?, 8]", "y unsupported", "MatMul 1", "Unheard 1"):
        assert row.split() in map(str.split, out.splitlines())

    status, out, err = call("inspect", "odd.onnx", "--json")
    report = json.loads(out)
    assert status == 1 and report["problem"] in err
    assert report["outputs"] == [{"name": "y", "dtype": None, "shape": None}]
    assert report["onnx_operators"] == {"MatMul": 1, "Unheard": 1}

    Path("m.onnx").write_bytes(Path("m.onnx").read_bytes()[:100])
    assert "cut short" in failure("inspect", "m.onnx")


def test_inspect(model):
    report = document("inspect", model)
    assert report["format"] == {"m.onnx": "onnx", "m.swpkg": "package"}[model]
    assert report["inputs"] == [{"name": "x", "dtype": "float32", "shape": [None, 8]}]
    assert report["outputs"] == [{"name": "y", "dtype": "float32", "shape": [None, 4]}]
    assert report["ops"] == {"matmul": 1, "relu": 1}
    assert report["constants"] == {"tensors": 1, "elements": 32, "bytes": 128}

    shown = rows("inspect", model, "--shape", "x=5x8")
    for row in ("x float32[5, 8]", "y float32[5, 4]", "constants 1 32 128 B", "in all 2"):
        assert row.split() in shown


def test_inspect_looks_into_branches_and_callables():
    g = sw.Graph()
    x, flag, w = g.placeholder((8, 8)), g.placeholder((), "bool"), g.variable(X)
    callee = sw.compile([x], [sw.tanh(x @ w)])
    (called,) = sw.call("inner", [x], [sw.ShapedType((8, 8))])
    y = sw.cond(flag, lambda: sw.tanh(called + w), lambda: x)
    sw.compile([x, flag], [y], callables={"inner": callee}).save("m.swpkg")

    report = document("inspect", "m.swpkg")
    assert report["ops"] == {"tanh": 2, "call": 1, "cond": 1, "add": 1, "matmul": 1}
    assert report["variables"] == {"tensors": 1, "elements": 64, "bytes": X.nbytes}


def test_inspect_lists_and_draws_the_kernels(model, compiled_device):
    arguments = "inspect", model, "--shape", "3x8", "--device", compiled_device
    kernels = document(*arguments, "--kernels")["explanation"]
    assert {op["name"] for step in kernels["steps"] for op in step["ops"]} == {"matmul", "relu"}
    assert f"on {kernels['device']} for [float32[3, 8]]" in printed(*arguments, "--kernels")

    def drawn(*flags):
        printed(*arguments, *flags, "--svg", "m.SVG")
        return "".join(ElementTree.parse("m.SVG").getroot().itertext())

    claimant = next(x["claimed_by"] for x in kernels["steps"] if x["kind"] == "claimed")
    assert "matmul" in drawn() and claimant not in drawn() and claimant in drawn("--kernels")


def test_profile(model, compiled_device):
    arguments = "profile", model, "x.npy", "--runs", 2, "--device", compiled_device
    report = document(*arguments, "--trace", "trace.json")
    assert (report["runs"], report["inputs"][0]["source"]) == (2, "x.npy")
    assert sum(step["flops"] for step in report["steps"]) >= 2 * 8 * 8 * 4
    events = json.loads(Path("trace.json").read_text())["traceEvents"]
    assert sum(event["ph"] == "X" for event in events) == len(report["steps"])
    assert "the median of 2 runs" in printed(*arguments)


@pytest.mark.parametrize(("command", "option"), [("inspect", "--svg"), ("profile", "--trace")])
def test_an_option_that_lacks_its_value_overwrites_nothing(command, option):
    message = failure(command, "m.swpkg", "--shape", "1x8", option, "x.npy")
    assert message.startswith("cannot write 'x.npy': the name must end in")


def test_bench(model, device):
    report = document("bench", model, "--shape", "x=3x8", "--runs", 5, "--device", device)
    assert report["inputs"] == [{"name": "x", "dtype": "float32", "shape": [3, 8], "source": None}]
    assert report["runs"] == 5 and report["device"].startswith(device)


def test_bench_figures(monkeypatch):
    """On a clock that only calls move: the first takes 1 s, the next 2 s, and so on."""
    now, lengths, call = [0], itertools.count(1), sw.Executable.__call__

    def slow_call(*arguments):
        now[0] += next(lengths)
        return call(*arguments)

    monkeypatch.setattr(bench, "perf_counter", lambda: now[0])
    monkeypatch.setattr(sw.Executable, "__call__", slow_call)
    seconds = document("bench", "m.swpkg", "x.npy", "--warmup", 2, "--runs", 11)["seconds"]
    assert seconds == {"first_call": 1, "min": 4, "median": 9, "p90": 13, "p99": 13.9, "max": 14}

    *_, figures = rows("bench", "m.swpkg", "x.npy", "--warmup", 0)
    assert figures[:8] == ["reference", "15", "s", "10", "16", "s", "20.5", "s"]


@pytest.mark.parametrize(
    "arguments",
    [
        "--shape ids=2x5 --shape mask=2X5",
        "--shape 2,5",
        "--shape ids=2x5 --shape 2x5 --shape 7x7",
        "--shape 2x5 mask=true scale=[1,2]",
    ],
)
def test_ways_to_give_shapes(encoder, arguments):
    report = document("inspect", encoder, *arguments.split())
    assert [x["shape"] for x in report["inputs"]] == [[2, 5], [2, 5], [2]]
    assert report["outputs"][0]["shape"] == [2, 5]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "no shape for 'ids' (int64[?, ?]), 'mask' (bool[?, ?]); give a file, or fix the"),
        ("--shape ids=1x4", "dynamic extents as in --shape mask=1x1"),
        ("--shape ids=4", "--shape ids=4 does not fit 'ids' (int64[?, ?])"),
        ("--shape 1x2x3", "--shape 1x2x3 does not fit 'ids'"),
        ("--shape id=1x4", "there is no input 'id'"),
        ("--shape ids=-1x4", "--shape takes extents as in NAME=1x128, not 'ids=-1x4'"),
        (
            "--shape ids=1x3 ids=[[1,2]] mask=[[1]]",
            "its shape is [1, 2], and --shape gives another",
        ),
        ("--shape 99999999999x99999999999", "is too large"),
    ],
)
def test_shapes_that_are_missing_or_wrong(encoder, arguments, message):
    assert message in failure("bench", encoder, *arguments.split())


def test_a_shape_without_a_name_leaves_a_file_its_own(encoder):
    np.save("ids.npy", [[7]])
    report = document("inspect", encoder, "ids.npy", "--shape", "2x5")
    assert [x["shape"] for x in report["inputs"]] == [[1, 1], [2, 5], [2]]


def test_random_inputs_are_valid_and_follow_the_seed(encoder):
    def values(seed):
        return [x.values for x in sample_feeds(open_model(Path(encoder)), [], ["8x8"], seed)]

    ids, mask, _ = values(0)
    assert set(ids.flat) == set(mask.flat) == {0, 1}
    assert all(map(np.array_equal, values(0), values(0)))
    assert not any(map(np.array_equal, values(0), values(1)))
