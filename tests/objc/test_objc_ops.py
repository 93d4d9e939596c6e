"""Every selector of MPSGraph's ops and of their descriptors, called as a PyObjC program would."""

import numpy as np
import pytest
from selector_cases import FAMILIES, cases_of
from selector_cases.control_flow import DEPEND, IF, REPEAT, WHILE, count, counter
from selector_cases.table import (
    ENUMS,
    INVENTORY,
    SELECTORS,
    G,
    Program,
    Style,
    check,
    code,
    descriptor,
    f32,
    i32,
)

import stitchwork as sw

COSTLY = {"convolution", "images", "pooling", "random", "recurrent"}
STYLES = {
    "static": (Style(), 1, 1),
    "dynamic": (Style("dynamic", feeds_twins=True, boxes=True), 2, 7),
    "unranked": (Style("unranked"), 5, 13),
}
"""With how many cases there are for each that is run, in most families and in the costly ones."""
DESCRIPTORS = {
    name: entry
    for name, entry in INVENTORY["classes"].items()
    if name.endswith("Descriptor") and "Execut" not in name and "Compilation" not in name
}
X = f32([[1, 2, 3], [4, 5, 6]])


@pytest.fixture(autouse=True)
def on_the_reference_device(monkeypatch):
    monkeypatch.setenv("STITCHWORK_DEVICE", "reference")


def test_every_selector_has_a_case():
    assert {case.selector for family in FAMILIES for case in cases_of(family)} == set(SELECTORS)


def test_the_graph_has_no_op_that_apple_lacks():
    ours = {name for name in dir(G.MPSGraph) if name.endswith("_name_")}
    assert ours <= {method["selector"].replace(":", "_") for method in SELECTORS.values()}


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("family", FAMILIES)
def test_values_types_and_shapes(family, style):
    style, *steps = STYLES[style]
    check(cases_of(family)[:: steps[family in COSTLY]], style)


def test_a_case_of_each_family_on_a_compiled_device(compiled_device, monkeypatch):
    monkeypatch.setenv("STITCHWORK_DEVICE", compiled_device)
    check([cases_of(family)[0] for family in FAMILIES], Style())


@pytest.mark.parametrize("family", FAMILIES)
def test_arguments_of_the_wrong_kind_or_number_are_refused(family):
    p = Program()
    nil_means_something = {"axes", "reductionAxes"}
    for case in {case.selector: case for case in cases_of(family)}.values():
        p.kept, selector = {}, case.selector
        good = p.converted(selector, case.arguments)
        for wrong in good[1:], [*good, 0]:
            with pytest.raises(TypeError, match="arguments, not"):
                p.send(selector, *wrong)
        for k, (name, kind) in enumerate(SELECTORS[selector]["args"][: len(good)]):
            may_be_nil = kind.endswith("?") or name in nil_means_something
            for wrong in [object(), [object()], *[None] * (not may_be_nil)]:
                with pytest.raises(sw.GraphError):
                    p.send(selector, *good[:k], wrong, *good[k + 1 :])
                    pytest.fail(f"{selector} took {wrong} for {name}")


def ones(*shape):
    return np.ones(shape, np.float32)


def unused_indices(p):
    d = descriptor("Pooling4DOp", kernelSizes=[1] * 4)
    return p("maxPooling4DReturnIndicesWithSourceTensor:descriptor:", ones(1, 1, 2, 2), d)[1]


PAD = "padTensor:withPaddingMode:leftPadding:rightPadding:constantValue:"
TRANSPOSE = "convolutionTranspose2DWithSourceTensor:weightsTensor:outputShape{}:descriptor:"
CONVOLVE = "convolution2DWithSourceTensor:weightsTensor:descriptor:"
POOL = "maxPooling4DWithSourceTensor:descriptor:"
UNSLICE = "sliceGradientTensor:fwdInShapeTensor:starts:ends:strides:"
PIXEL, PLAIN = ones(1, 1, 1, 1), descriptor("Convolution2DOp")
REFUSALS = [
    ("additionWithPrimaryTensor:secondaryTensor:", [X, i32(X)], "types float32 and int32"),
    ("negativeWithTensor:", [lambda p: Program().fed(X)], "another graph"),
    ("negativeWithTensor:", [unused_indices], "returnIndicesMode is None"),
    ("sortWithTensor:axis:", [X, 0.5], "sort: axis must be an integer"),
    ("sortWithTensor:axis:", [X, 2**64], "64 bits"),
    ("castTensor:toType:", [X, 12345], "MPSDataType"),
    (PAD, [X, 1, [2, 0], [0, 0], 0], "at most 1"),
    (PAD, [X, 2, [0, 0], [0, 4], 0], "at most 3"),
    (PAD, [X, 0, [1], [1], 0], "each axis"),
    (PAD, [X, 0, [0, -1], [0, 0], 0], "negative"),
    ("sliceTensor:dimension:start:length:", [X, 1, 2, 2], "not within"),
    ("sliceTensor:dimension:start:length:", [X, 1, -4, 2], "not within"),
    ("sliceTensor:starts:ends:strides:", [X, [0, 0], [1], [1, 1]], "equally many"),
    ("splitTensor:numSplits:axis:", [ones(4), 3, 0], "split"),
    (CONVOLVE, [PIXEL, PIXEL, descriptor("Pooling2DOp")], "Convolution2DOpDescriptor"),
    (CONVOLVE, [PIXEL, PIXEL, descriptor("Convolution2DOp", paddingStyle=9)], "PaddingStyle"),
    (TRANSPOSE.format(""), [PIXEL, PIXEL, [1, 1, 2, 2], PLAIN], "must agree"),
    (TRANSPOSE.format("Tensor"), [PIXEL, PIXEL, PIXEL, PLAIN], "must hold integers"),
    ("topKWithGradientTensor:source:k:", [ones(1), i32([1]), 1], "source int32"),
    ("topKWithGradientTensor:source:k:", [ones(1, 1), X, 2], "must agree"),
    (UNSLICE, [ones(1), [4], [0], [2], [1]], "must agree"),
    (POOL, [PIXEL, descriptor("Pooling4DOp", kernelSizes=[1])], "kernelSizes must have 4"),
    ("sortWithTensor:axisTensor:", [X, [0, 1]], "one element"),
    ("sortWithTensor:axisTensor:", [X, f32(0)], "must hold integers"),
    ("leakyReLUWithTensor:alpha:", [X, 10**400], "a double"),
    ("constantWithData:shape:dataType:", [b"abc", [1], code("float32")], "3 bytes"),
    ("readVariable:", [X], "must be a variable"),
    ("assignVariable:withValueOfTensor:", [counter, i32([1, 2])], "shape"),
    ("variableFromTensorWithTensor:", [X], "placeholder"),
    (IF, [np.array(True), lambda p: [p.constant(X)], None], "branch"),
    (IF, [np.array(True), lambda p: [1], lambda p: [2]], "block's results"),
    (WHILE, [[X], lambda p, xs, ys: None, lambda p, ys: ys], "`before` returns"),
    (DEPEND, [lambda p: [count(Program())], lambda p: []], "another graph"),
]


@pytest.mark.parametrize(("selector", "arguments", "message"), REFUSALS)
def test_a_broken_rule_is_named(selector, arguments, message):
    with pytest.raises(sw.GraphError, match=message):
        Program()(selector, *arguments)


def test_a_length_beyond_a_dynamic_extent_fails_the_run():
    p = Program(Style("dynamic"))
    y = p("sliceTensor:dimension:start:length:", X, 1, 2, 2)
    with pytest.raises(sw.ShapeError):
        p.run([y])


def test_an_inner_tensor_cannot_leave_its_block():
    p, inner = Program(), []
    p(REPEAT, i32(1), [X], lambda p, i, xs: inner.append(p("squareWithTensor:", xs[0])) or xs)
    with pytest.raises(sw.GraphError):
        p("squareWithTensor:", inner[0])


def test_an_operation_knows_its_name_operands_results_and_dependencies():
    p = Program()
    x, assign = p.fed(X), count(p)
    (best,) = p(DEPEND, [assign], lambda p: p.graph.topKWithSourceTensor_k_name_(x, 1, "best")[:1])
    operation = best.operation()
    assert (operation.name(), operation.graph()) == ("best", p.graph)
    assert (operation.inputTensors(), operation.controlDependencies()) == ([x], [assign])
    assert [y.operation() for y in operation.outputTensors()] == [operation] * 2
    assert p("identityWithTensor:", x).operation().inputTensors() == [x]
    assert isinstance(counter(p).operation(), G.MPSGraphVariableOp)


def test_to_target_an_assign_in_nested_blocks_runs_them():
    p, assigns = Program(), []
    total = counter(p)

    def if_not_zero(p, index, state):
        return p(IF, index, lambda p: assigns.append(count(p)), None)

    assert p(REPEAT, i32(4), [], if_not_zero) == []
    assert [p.run([total], targets) for targets in (None, assigns, assigns)] == [[0], [3], [6]]


def test_a_loss_built_before_the_step_sees_the_old_weights():
    p = Program()
    w = p.variable(X)
    loss = p("reductionSumWithTensor:axes:", p("squareWithTensor:", w), None)
    slope = p("gradientForPrimaryTensor:withTensors:", loss, [w])[w]
    selector = "applyStochasticGradientDescentWithLearningRateTensor:variable:gradientTensor:"
    step = p(selector, f32(0.25), w.operation(), slope)
    for scale in 1, 0.5:
        before, after = p.run([loss, w], [step])
        assert before == np.sum((scale * X) ** 2)
        np.testing.assert_array_equal(after, scale * X / 2)


def test_only_unseeded_values_are_fresh_in_each_run_and_a_gradient_shares_the_mask():
    p = Program()
    x = p.fed(ones(200))
    dropped = p("dropoutTensor:rate:", x, 0.5)
    slope = p("gradientForPrimaryTensor:withTensors:", dropped, [x])[x]
    draws = p("randomUniformTensorWithShape:", [9]), p("randomUniformTensorWithShape:seed:", [9], 1)
    first, second = (p.run([dropped, slope, *draws]) for _ in range(2))
    assert list(map(np.array_equal, first, second)) == [False, False, False, True]
    np.testing.assert_array_equal(*first[:2])


def test_an_op_copies_its_descriptor():
    p, d = Program(), descriptor("FFT")
    y = p("fastFourierTransformWithTensor:axes:descriptor:", ones(2), [0], d)
    d.setScalingMode_(G.MPSGraphFFTScalingModeSize)
    np.testing.assert_array_equal(p.run([y])[0], [2, 0])


def properties(entry, d):
    return {x["name"]: getattr(d, x["name"])() for x in entry["properties"]}


def telling(kind, number):
    """A value that is no default, and that differs for each number."""
    if kind in ("Shape", "list[int]"):
        return [number, 7]
    return {"bool": True, "float": number + 7.5}.get(kind, number + 100)


@pytest.mark.parametrize("name", DESCRIPTORS)
def test_a_descriptors_defaults_and_setters(name):
    kind, entry = getattr(G, name), DESCRIPTORS[name]
    for number, x in enumerate(entry["properties"]):
        d = kind.new()
        before, copy, value = properties(entry, d), d.copy(), telling(x["type"], number)
        assert x["default"] in (None, before[x["name"]]), x["name"]
        setter = getattr(d, x["setter"].replace(":", "_"))
        setter(1 if value is True else value)
        assert properties(entry, d) == before | {x["name"]: value}
        assert isinstance(properties(entry, d)[x["name"]], type(value))
        assert properties(entry, copy) == before
        for wrong in None, "1", [None]:
            with pytest.raises(sw.GraphError, match=x["name"]):
                setter(wrong)


@pytest.mark.parametrize("name", DESCRIPTORS)
def test_a_descriptors_methods_set_what_they_name(name):
    kind, entry = getattr(G, name), DESCRIPTORS[name]
    defaults = properties(entry, kind.new())
    for method in entry["methods"]:
        selector, expected = method["selector"], dict(defaults)
        given = {word: telling(of, k) for k, (word, of) in enumerate(method["args"])}
        receiver = kind if method["kind"] == "class" else kind.alloc()
        if selector.startswith("setExplicitPadding") and "paddingStyle" in defaults:
            receiver.init().setPaddingStyle_(ENUMS["MPSGraphPaddingStyleTF_SAME"])
        if selector == "descriptorWithOffsets:explicitPadding:":
            expected["paddingStyle"] = ENUMS["MPSGraphPaddingStyleExplicitOffset"]
        if "distribution" in given:
            given["distribution"] = ENUMS["MPSGraphRandomDistributionTruncatedNormal"]
            special = [x for x in entry["properties"] if "default_if_normal" in x]
            expected |= {x["name"]: x["default_if_normal"] for x in special}
        send = getattr(receiver, selector.replace(":", "_"))
        d = send(*given.values()) or receiver
        assert isinstance(d, kind)
        assert properties(entry, d) == expected | given, selector
        with pytest.raises(TypeError):
            send(*given.values(), 0)
