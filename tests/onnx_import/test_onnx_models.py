"""Real models agree with ONNX Runtime, at several sizes through one executable."""

import warnings
from importlib.metadata import distribution

import classify_photo
import numpy as np
import pytest
import torch
import torch_resnet
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import LocalEntryNotFoundError
from onnx_support import judge
from oracle import normal

import stitchwork as sw
from benchmarks.torch_bert import Bert


def downloaded(fetch, *arguments):
    try:
        return fetch(*arguments)
    except LocalEntryNotFoundError:
        pytest.skip("the Hugging Face hub cannot be reached")


def assert_near(results, expected, tolerance=1e-4):
    """The tolerance is a share of each output's greatest magnitude."""
    for y, value in zip(results, expected, strict=True):
        assert y.shape == value.shape
        np.testing.assert_allclose(y, value, rtol=0, atol=tolerance * np.abs(value).max())


def tokens(rng, batch, length, vocabulary):
    ends = rng.integers(1, length + 1, (batch, 1))
    return {
        "input_ids": rng.integers(vocabulary, size=(batch, length)),
        "attention_mask": np.int64(np.arange(length) < ends),
        "token_type_ids": rng.integers(2, size=(batch, length)),
    }


def test_minilm(compiled_device, rng, compiles):
    path = downloaded(hf_hub_download, "Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    encode, expected = sw.from_onnx(path).compile(compiled_device), judge(path)

    for batch, length in [(1, 128), (2, 37), (3, 50), (2, 101)]:
        feeds = tokens(rng, batch, length, 30522)
        assert_near(encode(**feeds), expected(feeds))

    assert compiles() == 2
    assert sum("attention" in step.claimed_by for step in encode.explain().steps) == 6


@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-4), ("float16", 1e-2)])
def test_exported_bert(compiled_device, rng, tmp_path, precision, tolerance):
    """BERT-base's layers: all twelve of them on a GPU."""
    layers = 12 if compiled_device == "cuda" else 2
    (path := tmp_path / "bert.onnx").write_bytes(Bert(layers, 768, vocabulary=999).to_onnx())
    encode = sw.from_onnx(path).compile(compiled_device, precision=precision)
    expected = judge(path)

    for batch, length in [(2, 64), (3, 19), (1, 45)]:
        feeds = tokens(rng, batch, length, 999)
        assert_near(encode(**feeds), expected(feeds), tolerance)


def silero(name):
    return distribution("silero-vad").locate_file(f"silero_vad/data/{name}.onnx")


def voice(rng, *shape):
    """Noise, and harmonics of 130 Hz that swell and fade."""
    time = np.arange(np.prod(shape)).reshape(shape) / 16000
    tone = sum(np.sin(2 * np.pi * 130 * k * time) / k for k in range(1, 20))
    return np.float32(0.2 * tone * np.sin(20 * time) ** 2) + normal(rng, *shape) / 100


@pytest.mark.parametrize(
    ("name", "rates"), [("silero_vad", [16000, 8000, 16000]), ("silero_vad_16k_op15", [16000] * 3)]
)
def test_silero_on_a_stream(compiled_device, rng, name, rates):
    detect, expected = sw.from_onnx(silero(name)).compile(compiled_device), judge(silero(name))

    for batch, rate in enumerate(rates, 1):
        ours = theirs = np.zeros((2, batch, 128), np.float32)
        for chunk in voice(rng, 8, batch, 576 * rate // 16000):
            results = detect(input=chunk, state=ours, sr=rate)
            values = expected({"input": chunk, "state": theirs, "sr": np.array(rate)})
            assert_near(results, values)
            ours, theirs = results[1], values[1]


def test_silero_on_whole_sequences(compiled_device, rng):
    path = silero("silero_vad_16k_sequence")
    detect, expected = sw.from_onnx(path).compile(compiled_device), judge(path)

    for steps in (1, 7, 60):
        feeds = {"input": voice(rng, steps, 576), **{k: normal(rng, 1, 1, 128) / 4 for k in "hc"}}
        assert_near(detect(**feeds), expected(feeds))


def test_resnet50(compiled_device, rng, tmp_path):
    weights = downloaded(classify_photo.pretrained_weights, 50)
    tensors, module = {name: torch.tensor(x) for name, x in weights.items()}, torch.nn.Module()
    module.forward = lambda images: torch_resnet.resnet(images, tensors)
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            module,
            (torch.zeros(1, 3, 32, 32),),
            path := tmp_path / "resnet.onnx",
            input_names=["images"],
            dynamic_axes={"images": [0, 2, 3]},
            do_constant_folding=False,
            dynamo=False,
        )
    classify, expected = sw.from_onnx(path).compile(compiled_device), judge(path)

    cat = np.ascontiguousarray(classify_photo.load_photo(classify_photo.CAT))
    for images in (cat, normal(rng, 2, 3, 97, 130), normal(rng, 3, 3, 65, 80)):
        assert_near(classify(images), expected({"images": images}))


def test_piper(compiled_device, rng):
    """The length of the sound depends on the phonemes. Scales of 0 take the noise out."""
    file = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    path = downloaded(hf_hub_download, "rhasspy/piper-voices", file)
    speak, expected = sw.from_onnx(path).compile(compiled_device), judge(path)

    for length in (20, 33, 47):
        feeds = {
            "input": rng.integers(1, 100, (1, length)),
            "input_lengths": np.array([length]),
            "scales": np.float32([0, 1, 0]),
        }
        assert_near(speak(**feeds), expected(feeds), 1e-3)
