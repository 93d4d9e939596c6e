"""Every node case of the `onnx` package passes, or is listed here with its reason."""

import re
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner
from onnx.reference import ReferenceEvaluator

import stitchwork as sw
from stitchwork.onnx import backend

with warnings.catch_warnings(action="ignore"):  # Some cases overflow on purpose.
    CASES = {case.name.removeprefix("test_"): case for case in load_model_tests(kind="node")}

MISSING = "operators are not supported"
REFUSED = {
    "8- and 4-bit floats": (
        r"(cast|castlike)_.*FLOAT[84]E.*|(de)?quantizelinear_(e4m3fn|e5m2|float4e2m1).*",
        r"element type FLOAT[84]E\w+ is not supported",
    ),
    "Sequences and optional values as inputs or outputs": (
        r"sequence_.*|split_to_sequence_.*|(identity|if|loop\d+)_(seq|opt).*"
        r"|optional_\w+_element_(optional_\w+|sequence|empty_optional_input|tensor_input)",
        r"(sequence|optional) type is not supported|shapes a sequence|optional values alike",
    ),
    "Strings and n-grams": (
        r"(string_|strnormalizer|regex_|tfidfvectorizer|equal_string).*",
        f"{MISSING}|element type STRING",
    ),
    "The `ai.onnx.ml` and training domains": (
        r"(ai_onnx_ml|adagrad|adam|momentum|nesterov).*",
        MISSING,
    ),
    "Image files and GGUF blocks": (r"(image_decoder|dequantize_?packed).*", MISSING),
    "Scan of opset 8": (r"scan_sum", MISSING),
}
"""By reason: the cases, and what the error says."""
RANDOM = "Random values, which the cases draw from NumPy"
ROUNDED = "Written-out log-softmax, whose own sum rounds the expected value away"
NOISY = "Inverse DFT, whose expected zeros hold float32 rounding above the tolerance"
DIFFERENT = {
    NOISY: r"dft_inverse(_opset19)?",
    RANDOM: r"bernoulli.*|training_dropout(_default)?(_mask)?",
    ROUNDED: r"logsoftmax_small_log_probability_float(32|64).*_expanded(_ver18)?",
}


def reason_for(name):
    patterns = {reason: names for reason, (names, _) in REFUSED.items()} | DIFFERENT
    return next((reason for reason, names in patterns.items() if re.fullmatch(names, name)), None)


def named(*reasons):
    return [name for name in CASES if reason_for(name) in reasons]


def data_of(case):
    def array(x):
        return numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else np.asarray(x)

    return [[list(map(array, side)) for side in pair] for pair in case.data_sets]


@pytest.mark.parametrize("name", named(None))
def test_case_passes(compiled_device, name):
    case = CASES[name]
    prepared = backend.prepare(case.model, compiled_device.upper())
    for inputs, expected in data_of(case):
        Runner.assert_similar_outputs(expected, prepared.run(inputs), case.rtol, case.atol)


@pytest.mark.parametrize("reason", REFUSED)
def test_cases_are_refused_for_their_reason(reason):
    for name in named(reason):
        with pytest.raises(sw.OnnxError, match=REFUSED[reason][1]):
            sw.from_onnx(CASES[name].model)
            pytest.fail(f"{name} is imported")


@pytest.mark.parametrize("name", named(ROUNDED))
def test_rounded_case_gives_what_its_graph_computes(compiled_device, name):
    case = CASES[name]
    (([x], _),) = data_of(case)
    (expected,) = ReferenceEvaluator(case.model).run(None, {"x": x})
    (y,) = backend.prepare(case.model, compiled_device).run([x])
    np.testing.assert_allclose(y, expected, rtol=case.rtol, atol=np.finfo(x.dtype).eps)


@pytest.mark.parametrize("name", named(NOISY))
def test_noisy_case_agrees_with_float64(compiled_device, name):
    case = CASES[name]
    ((inputs, _),) = data_of(case)
    exact = np.fft.ifft(inputs[0].astype(np.float64) @ [1, 1j], axis=1)
    (y,) = backend.prepare(case.model, compiled_device).run(inputs)
    np.testing.assert_allclose(y, np.stack([exact.real, exact.imag], -1), case.rtol, case.atol)


@pytest.mark.parametrize("name", named(RANDOM))
def test_random_case_has_the_right_mean(compiled_device, name):
    ((inputs, expected),) = data_of(CASES[name])
    prepared = backend.prepare(CASES[name].model, compiled_device)
    runs = [prepared.run(inputs) for _ in range(2000)]

    assert [(y.shape, y.dtype) for y in runs[0]] == [(y.shape, y.dtype) for y in expected]
    # Both operators keep the input's mean, but ONNX's body for Bernoulli compares the wrong way.
    draws = np.array([y for y, *_ in runs], np.float64)
    error = np.abs(draws.mean(axis=0) - (1 - inputs[0] if "expanded" in name else inputs[0]))
    assert np.all(error <= 6.5 * draws.std(axis=0) / len(runs) ** 0.5)


def test_the_manual_counts_the_cases():
    page = (Path(__file__).parents[2] / "docs/onnx.md").read_text("utf-8")
    counts = Counter(map(reason_for, CASES))

    assert counts[None] >= 1700
    assert f"{counts.pop(None):,} of the {len(CASES):,}" in page
    assert [pair for pair in counts.items() if "| {} | {} |".format(*pair) not in page] == []
