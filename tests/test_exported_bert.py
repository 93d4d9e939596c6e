"""However PyTorch exports BERT, its plan has no more steps than one built from the ops."""

from collections import Counter

import numpy as np
import plans
import pytest
import torch
from oracle import TOLERANCE, assert_close

import stitchwork as sw
from benchmarks.torch_bert import Bert


def exported(tmp_path, opset, fused_attention):
    model = Bert(2, 32, heads=4, vocabulary=50, fused_attention=fused_attention)
    (path := tmp_path / "bert.onnx").write_bytes(model.to_onnx(opset))
    return sw.from_onnx(path), model.double()


def tokens(rng, length):
    ids, mask, segments = (rng.integers(count, size=(3, length)) for count in (50, 2, 2))
    mask[0] = 0
    return ids, mask, segments


@pytest.mark.parametrize(("opset", "fused_attention"), [(13, False), (17, True)])
def test_one_fused_plan_serves_all_lengths(
    compiled_device, rng, tmp_path, compiles, opset, fused_attention
):
    imported, model = exported(tmp_path, opset, fused_attention)
    executable = imported.compile(device=compiled_device)
    for length in (20, 33, 5, 200, 64):
        feeds = tokens(rng, length)
        assert_close(executable(*feeds)[0], model(*map(torch.from_numpy, feeds)))

    counts = Counter(plans.operations(executable))
    assert compiles() == 2 and counts["tiledattention"] == 2 and counts["pow"] == 0
    # The embeddings and the mask; and in a layer four products, attention and two norms. Only on
    # the GPU is GELU a step of its own.
    assert len(plans.steps(executable)) == 2 + 2 * (7 + (compiled_device != "cpu"))


@pytest.mark.parametrize("precision", ["float16", "bfloat16"])
def test_it_runs_in_a_half_type(compiled_device, rng, tmp_path, precision):
    (imported, model), feeds = exported(tmp_path, 13, False), tokens(rng, 20)
    (result,) = imported.compile(device=compiled_device, precision=precision)(*feeds)

    expected = model(*map(torch.from_numpy, feeds)).numpy()
    error = np.linalg.norm(np.asarray(result) - expected) / np.linalg.norm(expected)
    assert TOLERANCE["float32"] < error < TOLERANCE[precision]
