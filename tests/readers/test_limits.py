"""Each stated limit, from just inside and from just past it."""

import json
import math
from itertools import pairwise

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from package_format import Package

import stitchwork as sw
from readers.archives import Archive
from readers.models import parse
from stitchwork import kernels as kn
from stitchwork.objc.Foundation import NSKeyedArchiver, NSKeyedUnarchiver, NSObject
from stitchwork.onnx import budget, limits
from stitchwork.onnx.library import Library
from stitchwork.runtime.packages.limits import check_functions, machine_memory


def compiled(x, y, **options):
    return sw.compile([x], [y], device="reference", **options)


def negation(shape=(None,)):
    x = sw.Graph().placeholder(shape, sw.int8)
    return compiled(x, -x)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "file"


# Ranks and sizes


def by_hand(shape, path):
    return sw.Graph().placeholder(shape, sw.int8)


def from_a_package(shape, path):
    negation().save(path)
    package = Package(path)
    package.node("placeholder")["arguments"]["type"]["type"]["shape"] = shape
    package.write(path)
    return sw.load(path, device="reference").inputs[0]


def from_a_model(shape, path):
    model = parse("g (int8[1] x) => (y) { y = Neg (x) }")
    model.graph.input[0].CopyFrom(helper.make_tensor_value_info("x", TensorProto.INT8, shape))
    return sw.from_onnx(model).inputs[0]


@pytest.mark.parametrize("declare", [by_hand, from_a_package, from_a_model])
@pytest.mark.parametrize(
    ("inside", "past", "message"),
    [
        ([1] * 16, [1] * 17, "rank 17 is above the limit of 16"),
        ([2**63 - 1], [2**62, 2], "too large for 64-bit addresses"),
        ([0, 2**31, 2**31], [0, 2**32, 2**32], "too large for 64-bit addresses"),
    ],
    ids=["rank", "bytes", "empty"],
)
def test_a_declared_shape(path, declare, inside, past, message):
    assert declare(inside, path).shape == tuple(inside)
    with pytest.raises(sw.StitchworkError, match=message):
        declare(past, path)


def an_initializer(shape, path):
    model = parse("g () => (w) {}")
    model.graph.initializer.add(name="w", data_type=TensorProto.INT8, dims=shape, raw_data=b"1")
    return sw.from_onnx(model).outputs[0]


def a_package_s_constant(shape, path):
    sw.compile([], [sw.Graph().constant(1, sw.int8)], device="reference").save(path)
    package = Package(path)
    package.entry["constants"][0]["shape"] = shape
    package.write(path)
    return sw.load(path, device="reference").outputs[0]


@pytest.mark.parametrize("declare", [an_initializer, a_package_s_constant])
def test_the_shape_of_a_weight(path, declare):
    assert declare([1] * 16, path).ndim == 16
    for shape, message in [
        ([1] * 17, "rank 17 is above the limit of 16"),
        ([2**62] * 100_000, "rank 100000 is above the limit of 16"),
        ([2**32, 2**32], "too large for 64-bit addresses"),
    ]:
        with pytest.raises(sw.StitchworkError, match=message):
            declare(shape, path)


@pytest.mark.parametrize("setting", ["stride", "dilation", "padding"])
def test_a_window_s_settings_fit_32_bits(setting):
    x, one = sw.Graph().placeholder((1, 1, 3)), np.ones((1, 1, 1), np.float32)
    y = sw.conv1d(x, one, **{"stride": 2**31 - 1, setting: 2**31 - 1})
    (result,) = sw.run({x: [[[5, 6, 7]]]}, [y], device="reference")
    assert result.tolist() == [[[0, 5, 0] if setting == "padding" else [5]]]
    with pytest.raises(sw.ShapeError, match=f"{setting} is beyond the limit of 2,147,483,647"):
        sw.conv1d(x, one, **{setting: 2**31})


@pytest.mark.parametrize(
    "build",
    [
        lambda x, n: sw.max_pool2d(x, (1, n), stride=n),
        lambda x, n: sw.space_to_batch(x, (1, n)),
    ],
    ids=["window", "block"],
)
def test_a_window_s_or_block_s_size_fits_32_bits(build):
    def built(size):
        return build(sw.Graph().placeholder((1, 1, 1, size)), size)

    assert built(2**31 - 1).shape[-1] == 1
    with pytest.raises(sw.ShapeError, match="size is beyond the limit of 2,147,483,647"):
        built(2**31)


def test_a_stencil_s_offset_fits_32_bits():
    x, one = sw.Graph().placeholder((1, 1, 1, 3)), np.ones((1, 1, 1, 1), np.float32)
    assert sw.stencil(x, one, offsets=(0, 0, 0, 2**31 - 1)).ndim == 4
    with pytest.raises(sw.ShapeError, match="offset is beyond the limit of 2,147,483,647"):
        sw.stencil(x, one, offsets=(0, 0, 0, 2**31))


def test_an_axis_old_extent_times_its_new_one():
    x = sw.Graph().placeholder((1, 1, 1, 2**30))
    assert sw.resize(x, (1, 2**28)).shape == (1, 1, 1, 2**28)
    with pytest.raises(sw.ShapeError, match=r"the limit of their product is 2\*\*58"):
        sw.resize(x, (1, 2**28 + 1))


def test_a_plan_s_tensors_count_together():
    def with_a_view_of(length):
        x = sw.Graph().placeholder((1,), sw.int8)
        view = sw.broadcast_to(x, (length,))
        return sw.compile([x], [view[:1]], device="cpu")

    assert with_a_view_of(2**63 - 2)([7])[0].tolist() == [7]
    with pytest.raises(sw.ShapeError, match="too large for 64-bit addresses"):
        with_a_view_of(2**63 - 1)([7])


def test_an_operator_takes_32_axes_or_sizes():
    def padded(count):
        model = parse("g (float[] x) => (y) { y = Pad (x, pads) }")
        model.graph.initializer.append(numpy_helper.from_array(np.zeros(count, np.int64), "pads"))
        return sw.from_onnx(model).outputs[0]

    assert padded(32).ndim == 16
    with pytest.raises(sw.OnnxError, match="34 axes or sizes; the limit is 32"):
        padded(34)
    with pytest.raises(sw.ShapeError, match="axes or sizes; the limit is 32"):
        sw.permute_dims(sw.Graph().placeholder(None), range(33))


def test_a_split_takes_more_sizes():
    names = ", ".join(f"piece{k}" for k in range(39))
    model = parse(
        f"""g (float[40] x) => (y, z) <int64 last = {{-1}}> {{
            {names}, y = Split (x, ones)
            pieces = SplitToSequence (x, ones)
            z = SequenceAt (pieces, last)
        }}"""
    )
    model.graph.initializer.append(numpy_helper.from_array(np.ones(40, np.int64), "ones"))
    results = sw.from_onnx(model).compile("reference")([*range(40)])
    assert [y.tolist() for y in results] == [[39], [39]]


def test_a_count_is_checked_before_a_node_is_made_for_each():
    graph = sw.Graph()
    x, long = graph.placeholder(None), graph.placeholder([2**40], sw.int32)
    assert len(sw.split(x, 65_536)) == 65_536
    for pieces in 65_537, long:
        with pytest.raises(sw.ShapeError, match="from 1 to 65,536 pieces"):
            sw.split(x, pieces)
    with pytest.raises(sw.ShapeError, match="one entry or 2"):
        image = graph.placeholder((1, 1, 2, 2))
        sw.resize(image, (4, 4), scale=sw.astype(long, sw.float32), offset=0.0)
    model = parse("g (float[2] x) => (y) { y = Slice (x, zeros, zeros, zeros) }")
    model.graph.initializer.append(numpy_helper.from_array(np.zeros(17, np.int64), "zeros"))
    with pytest.raises(sw.OnnxError, match="slices 17 axes, and the limit of a rank is 16"):
        sw.from_onnx(model)


# Weights


def test_sparse_tensors_count_together():
    def model(*lengths):
        model = parse("g (float x) => (y) { y = Neg (x) }")
        for name, length in enumerate(lengths):
            values = model.graph.sparse_initializer.add(dims=[length]).values
            values.name, values.data_type = str(name), TensorProto.INT8
        return model

    limits.check_weights(model(2**31, 2**31))
    with pytest.raises(sw.OnnxError, match="4,294,967,297 bytes, and the limit is 4,294,967,296"):
        sw.from_onnx(model(2**31, 2**31, 1))


def test_external_data_counts_each_time_that_it_is_named():
    def model(*lengths):
        model = parse("g (float x) => (y) { y = Neg (x) }")
        for name, length in enumerate(lengths):
            tensor = model.graph.initializer.add(name=str(name), dims=[length])
            tensor.data_type, tensor.data_location = TensorProto.INT8, TensorProto.EXTERNAL
        return model

    limits.check_weights(model(machine_memory() - 1, 1))
    with pytest.raises(sw.OnnxError, match=r"external data takes .* and this machine has"):
        sw.from_onnx(model(machine_memory(), 1))


def test_an_archive_cannot_name_one_array_until_memory_is_full():
    archive = Archive(kn.archive(np.zeros(1 << 24, np.uint8)))
    mentions = [json.loads(archive.text)["root"]] * (machine_memory() // (1 << 24) + 1)
    archive.text = json.dumps({"root": mentions}).encode()
    with pytest.raises(kn.ArchiveError, match=r"weights take .* and this machine has"):
        kn.restore(archive.content(), device="cpu")


def test_json_has_up_to_128_mib():
    room = (128 << 20) - len(Archive(kn.archive("")).text)
    archive = Archive(kn.archive("a" * room))
    assert len(kn.restore(archive.content(), device="cpu")) == room
    refusal = "134,217,729 bytes of JSON, and the limit is 134,217,728"
    with pytest.raises(kn.ArchiveError, match=refusal):
        kn.archive("a" * (room + 1))
    archive.text += b" "
    with pytest.raises(kn.ArchiveError, match=refusal):
        kn.restore(archive.content(), device="cpu")


# Nesting


def test_control_flow_nests_16_deep(path):
    def nested(x, levels):
        return sw.for_loop(1, lambda _, y: nested(y, levels - 1), x) if levels else -x

    x = sw.Graph().placeholder(())
    compiled(x, nested(x, 16)).save(path)
    assert sw.load(path, device="reference")(3)[0].tolist() == -3
    with pytest.raises(sw.GraphError, match="nests deeper than the limit of 16"):
        nested(x, 17)


def calling(callee, times):
    y = x = sw.Graph().placeholder((None,), sw.int8)
    for _ in range(times):
        (y,) = sw.call("callee", [y], [sw.ShapedType((None,), sw.int8)])
    return compiled(x, y, callables={"callee": callee})


def test_calls_nest_32_deep(path):
    deepest = negation()
    for _ in range(32):
        deepest = calling(deepest, 1)
    deepest.save(path)
    assert sw.load(path, device="reference")([3])[0].tolist() == [-3]
    with pytest.raises(sw.GraphError, match="calls nest deeper than the limit of 32"):
        calling(deepest, 1)
    package = Package(path)
    package.functions.append(package.functions[-1] | {"callables": {"callee": 32}})
    package.write(path)
    with pytest.raises(sw.PackageError, match="33 levels of calls, and the limit is 32"):
        sw.load(path)


def with_functions(main, bodies):
    header = '<domain: "local", opset_import: ["": 21, "local": 1]>'
    functions = (f"{header} F{k} (x) => (y) {{ {body} }}" for k, body in enumerate(bodies))
    return parse(f"g (float x) => (float y) {{ {main} }}" + "\n".join(functions))


@pytest.mark.parametrize("main", ["y = local.F0 (x)", "a = local.F30 (x) y = local.F0 (a)"])
def test_a_model_s_functions_nest_64_deep(main):
    def model(levels):
        calls = (f"y = local.F{k} (x)" for k in range(1, levels))
        return with_functions(main, [*calls, "y = Abs (x)"])

    assert sw.from_onnx(model(64)).compile("reference")(-3)[0].tolist() == 3
    for deeper in model(65), with_functions("y = local.F0 (x)", ["y = local.F0 (x)"]):
        with pytest.raises(sw.OnnxError, match="nest deeper than the limit of 64"):
            sw.from_onnx(deeper)


def test_subgraphs_nest_as_deep_as_protocol_buffers_allow(path):
    def write(levels):
        model = parse("g () => (y) <bool y = {1}> {}")
        graph = model.graph
        for level in range(levels):
            graph.output[0].name = f"y{level}"
            node = graph.node.add(op_type="If", input=["y"], output=[f"y{level}"])
            other, inner = (
                node.attribute.add(name=name, type=onnx.AttributeProto.GRAPH).g
                for name in ("else_branch", "then_branch")
            )
            other.output.add(name="y")
            (graph := inner).output.add(name="y")
        path.write_bytes(model.SerializeToString())
        return path

    assert sw.from_onnx(write(32)).compile("reference")()[0].tolist() is True
    with pytest.raises(sw.OnnxError, match="nest deeper than the limit of protocol buffers"):
        sw.from_onnx(write(33))


def test_json_nests_256_deep(path):
    def nested(levels):
        return [nested(levels - 1)] if levels else '\\"[{\\'  # Brackets in text do not count.

    inside, refusal = nested(255), "257 levels of nested JSON, and the limit is 256"
    archive = Archive(kn.archive(inside))
    assert kn.restore(archive.content(), device="cpu") == inside
    with pytest.raises(kn.ArchiveError, match=refusal):
        kn.archive([inside])
    archive.text = json.dumps({"root": [inside]}).encode()
    with pytest.raises(kn.ArchiveError, match=refusal):
        kn.restore(archive.content(), device="cpu")

    negation().save(path)
    package = Package(path)
    package.manifest["novelty"] = inside
    package.write(path)
    assert sw.load(path, device="reference")([3])[0].tolist() == [-3]
    package.manifest["novelty"] = [inside]
    package.write(path)
    with pytest.raises(sw.PackageError, match=refusal):
        sw.package_entries(path)


class Chain(NSObject):
    @classmethod
    def supportsSecureCoding(cls):  # noqa: N802
        return True

    def encodeWithCoder_(self, coder):  # noqa: N802
        coder.encodeObject_forKey_(self.next, "next")

    def initWithCoder_(self, coder):  # noqa: N802
        self.next = coder.decodeObjectOfClass_forKey_(Chain, "next")
        return self


def test_objects_nest_as_deep_as_python_recurses():
    def restored(length):
        objects = [["Chain", {"next": ["object", k]}] for k in range(1, length)] + [["Chain", {}]]
        data = kn.archive(
            {"NSKeyedArchiver": 1, "top": {"root": ["object", 0]}, "objects": objects}
        )
        return NSKeyedUnarchiver.unarchivedObjectOfClass_fromData_error_(Chain, data, None)

    first, error = restored(100)
    assert error is None and isinstance(first.next, Chain)
    last = first
    for _ in range(2000):
        last.next = last = Chain.new()
    for outcome, error in (
        restored(2000),
        NSKeyedArchiver.archivedDataWithRootObject_requiringSecureCoding_error_(first, True, None),
    ):
        assert outcome is None and "recursion limit" in error.localizedDescription()


# Nodes


def test_a_call_counts_as_its_callee_s_nodes(monkeypatch):
    thousand = calling(negation(), 500)
    with pytest.raises(sw.GraphError, match="has 1,001,000 nodes, and the limit is 1,000,000"):
        calling(thousand, 1000)
    monkeypatch.setattr("stitchwork.compiler.size_limits.MOST_NODES", 12)
    assert calling(negation(), 6)([3])[0].tolist() == [3]
    with pytest.raises(sw.GraphError, match="has 13 nodes, and the limit is 12"):
        calling(calling(negation(), 6), 1)


def test_the_test_of_a_while_loop_counts_twice():
    def nested(x, levels):
        def before(y):
            tests = [nested(y, levels - 1)] if levels > 1 else [y] * 20
            return math.prod(tests) > 0

        return sw.while_loop(before, lambda y: -y, x)

    x = sw.Graph().placeholder(())
    with pytest.raises(sw.GraphError, match="nodes, and the limit is 1,000,000"):
        compiled(x, nested(x, 16))


def test_a_package_s_nodes_are_counted_before_any_is_built():
    def functions(more):
        plain, call = ({"op": op, "arguments": {"name": "callee"}} for op in ("negative", "call"))
        callee = {"callables": {}, "nodes": [plain] * 999}
        return [callee, {"callables": {"callee": 0}, "nodes": [call] * 1000 + [plain] * more}]

    check_functions(functions(0))
    with pytest.raises(sw.PackageError, match="1,000,001 nodes, and the limit is 1,000,000"):
        check_functions(functions(1))


def test_each_result_of_a_package_s_node_counts(path, monkeypatch):
    x = sw.Graph().placeholder(None)
    compiled(x, sw.split(x, 9)[8]).save(path)
    monkeypatch.setattr("stitchwork.runtime.packages.decoding.MOST_NODES", 10)
    assert sw.load(path, device="reference")([*range(9)])[0].tolist() == [8]
    monkeypatch.setattr("stitchwork.runtime.packages.decoding.MOST_NODES", 9)
    with pytest.raises(sw.PackageError, match="10 tensors, and the limit is 9"):
        sw.load(path, device="reference")


def test_a_model_s_nodes_are_counted_with_its_functions_written_out():
    def chain(*operators):
        names = ["x", *(f"v{k}" for k in range(1, len(operators))), "y"]
        return " ".join(
            f"{y} = {op} ({x})" for op, (x, y) in zip(operators, pairwise(names), strict=True)
        )

    def model(more):
        return with_functions(chain(*["local.F0"] * 1000, *["Neg"] * more), [chain(*["Neg"] * 999)])

    limits.checked_budget(inside := model(0), Library(inside))
    with pytest.raises(sw.OnnxError, match="more nodes than the limit of 1,000,000"):
        sw.from_onnx(model(1))


# Translations


def nested_loops(levels):
    nodes = "y = Neg (x)"
    for _ in range(levels):
        nodes = f'y = Loop <body = b (i, on, x) => (on, y) {{ {nodes} }}> (count, "", x)'
    return parse(f"g (float x, int64 count) => (y) {{ {nodes} }}")


def test_nested_loops_cannot_multiply_the_work_of_a_small_model():
    limits.checked_budget(inside := nested_loops(15), Library(inside))
    with pytest.raises(sw.OnnxError, match=r"^the model's loops nest too deeply.* 103,400$"):
        sw.from_onnx(nested_loops(16))


def test_translations_are_counted_as_they_are_made(monkeypatch):
    """The state's shape changes, so the body is translated thrice, which no survey can foresee."""
    model = parse(
        """g (float[1] x, int64 count) => (y) {
            y = Loop <body = b (i, on, h) => (on, new) { new = Concat <axis = 0> (h, x) }>
                (count, "", x)
        }"""
    )
    monkeypatch.setattr(budget, "_MOST", 4)
    assert sw.from_onnx(model).compile("reference")([7], 2)[0].tolist() == [7, 7, 7]
    monkeypatch.setattr(budget, "_MOST", 3)
    with pytest.raises(sw.OnnxError, match=r"Concat node.*more translations than the limit"):
        sw.from_onnx(model)


@pytest.mark.parametrize(
    "use",
    [
        "ConcatFromSequence <axis = 0> (all)",
        "SequenceAt (all, n)",
        "SequenceMap <body = b (a) => (a) {}> (all)",
        "If <then_branch = t () => (all) {}, else_branch = e () => (all) {}> (c)",
        'Loop <body = b (i, on, s) => (on, s) {}> (n, "", all)',
    ],
    ids=lambda use: use.split()[0],
)
def test_work_on_a_whole_sequence_counts_for_each_tensor(monkeypatch, use):
    nodes = f"all = SequenceConstruct ({', '.join('x' * 20)}) y = {use}"
    monkeypatch.setattr(budget, "_MOST", 20)
    with pytest.raises(sw.OnnxError, match="its sequences are too long"):
        sw.from_onnx(parse(f"g (float[1] x, int64 n, bool c) => (y) {{ {nodes} }}"))


def test_sequences_that_are_too_costly_to_write_out_are_left_to_the_run(monkeypatch):
    model = parse(
        """g (float[60] x) => (y) <int64 count = {60}> {
            pieces = SplitToSequence (x)
            none = SequenceEmpty ()
            all = Loop <body = b (i, on, kept) => (on, more) {
                piece = SequenceAt (pieces, i)
                more = SequenceInsert (kept, piece)
            }> (count, "", none)
            y = ConcatFromSequence <axis = 0> (all)
        }"""
    )
    assert sw.from_onnx(model).outputs[0].shape == (60,)
    monkeypatch.setattr(budget, "_MOST", 50)
    imported = sw.from_onnx(model)
    assert imported.outputs[0].shape == (None,)
    assert imported.compile("reference")([*range(60)])[0].tolist() == list(range(60))
