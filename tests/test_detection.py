import re

import detect_objects
import numpy as np
import pytest
import torch
from classify_photo import DEVIATION, MEAN
from detr import BACKBONE
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import LocalEntryNotFoundError
from oracle import normal
from PIL import Image
from torch.nn import functional

WIDTH, QUERIES, CLASSES, SIDE = 64, 20, 3, 32


def small_weights(rng):
    """A ResNet's stem, and one layer each of the encoder and the decoder."""
    shapes = {f"{BACKBONE}conv1": (8, 3, 7, 7), "model.input_projection": (WIDTH, 8, 1, 1)}
    shapes |= {f"bbox_predictor.layers.{k}": (n, WIDTH) for k, n in enumerate([WIDTH, WIDTH, 4])}
    shapes |= {"class_labels_classifier": (CLASSES + 1, WIDTH)}
    norms = {f"{BACKBONE}bn1": 8, "model.decoder.layernorm": WIDTH}
    for stack, attentions in [("encoder", ["self"]), ("decoder", ["self", "encoder"])]:
        layer = f"model.{stack}.layers.0"
        names = [f"{a}_attn.{part}_proj" for a in attentions for part in ("q", "k", "v", "out")]
        shapes |= {f"{layer}.{name}": (WIDTH, WIDTH) for name in [*names, "fc1", "fc2"]}
        for name in [*(f"{a}_attn" for a in attentions), "final"]:
            norms[f"{layer}.{name}_layer_norm"] = WIDTH
    weights = {"model.query_position_embeddings.weight": 4 * normal(rng, QUERIES, WIDTH)}
    for name, shape in shapes.items():
        weights[f"{name}.weight"] = normal(rng, *shape) * (2 / np.prod(shape[1:]).item()) ** 0.5
        weights[f"{name}.bias"] = 0.1 * normal(rng, shape[0])
    for name, width in norms.items():
        for part, usual in [("weight", 1), ("bias", 0), ("running_mean", 0), ("running_var", 1)]:
            weights[f"{name}.{part}"] = usual + 0.1 * normal(rng, width)
    weights["bbox_predictor.layers.2.bias"][2:] = -2  # Small boxes, of which only some overlap.
    weights["model.decoder.layers.0.encoder_attn.out_proj.weight"] *= 8  # Queries that differ.
    return weights


def in_torch(photo, weights):
    """Each query's probabilities, and its box."""
    w = {name: torch.tensor(values, dtype=torch.float64) for name, values in weights.items()}

    def of(name):
        return w[f"{name}.weight"], w[f"{name}.bias"]

    def norm(name, x):
        return functional.layer_norm(x, (WIDTH,), *of(name))

    def attend(name, x, places, seen, seen_places):
        attention = torch.nn.MultiheadAttention(WIDTH, 2, dtype=torch.float64)
        joined = map(torch.cat, zip(*(of(f"{name}.{part}_proj") for part in "qkv"), strict=True))
        values = [*joined, *of(f"{name}.out_proj")]
        attention.load_state_dict(dict(zip(attention.state_dict(), values, strict=True)))
        return norm(f"{name}_layer_norm", x + attention(x + places, seen + seen_places, seen)[0])

    def feed_forward(name, x):
        y = functional.linear(functional.linear(x, *of(f"{name}.fc1")).relu(), *of(f"{name}.fc2"))
        return norm(f"{name}.final_layer_norm", x + y)

    x = torch.tensor((photo / 255 - MEAN) / DEVIATION).permute(2, 0, 1)[None]
    x = functional.interpolate(x, SIDE, mode="bilinear")
    x = functional.conv2d(x, w[f"{BACKBONE}conv1.weight"], stride=2, padding=3)
    statistics = (w[f"{BACKBONE}bn1.running_{part}"] for part in ("mean", "var"))
    x = functional.batch_norm(x, *statistics, *of(f"{BACKBONE}bn1")).relu()
    x = functional.conv2d(functional.max_pool2d(x, 3, 2, 1), *of("model.input_projection"))
    cells, half = x.shape[-1], WIDTH // 2
    waves = [
        [
            np.sin(2 * np.pi * (i + 1) / cells / 1e4 ** (k // 2 * 2 / half) + k % 2 * np.pi / 2)
            for i in cell
            for k in range(half)
        ]
        for cell in np.ndindex(cells, cells)
    ]
    memory, places = x[0].flatten(1).T, torch.tensor(waves)
    queries, (encoder, decoder) = (
        w["model.query_position_embeddings.weight"],
        (f"model.{stack}.layers.0" for stack in ("encoder", "decoder")),
    )
    memory = feed_forward(encoder, attend(f"{encoder}.self_attn", memory, places, memory, places))
    x = attend(f"{decoder}.self_attn", 0 * queries, queries, 0 * queries, queries)
    x = feed_forward(decoder, attend(f"{decoder}.encoder_attn", x, queries, memory, places))
    x = box = norm("model.decoder.layernorm", x)
    for k, activation in enumerate([torch.relu, torch.relu, torch.sigmoid]):
        box = activation(functional.linear(box, *of(f"bbox_predictor.layers.{k}")))
    scores = functional.linear(x, *of("class_labels_classifier")).softmax(-1)[:, :-1]
    return scores.detach().numpy(), box.detach().numpy()


def suppressed(scores, boxes):
    """Rows of a label, a probability and two corners in the unit square."""
    kept = []
    for query in np.argsort(-scores.max(1)):
        label, (centre, sides) = scores[query].argmax(), boxes[query].reshape(2, 2)
        low, high = centre - sides / 2, centre + sides / 2
        for other_label, _, other_low, other_high in kept:
            shared = np.prod((np.minimum(high, other_high) - np.maximum(low, other_low)).clip(0))
            union = np.prod(sides) + np.prod(other_high - other_low) - shared
            if label == other_label and shared / union > detect_objects.OVERLAP:
                break
        else:
            kept.append((label, scores[query].max(), low, high))
    return kept


def test_a_small_detector_matches_torch_at_any_size(compiled_device, rng, compiles):
    weights = small_weights(rng)
    detector = detect_objects.compile_detector(weights, SIDE, 0, compiled_device)

    for height, width in [(45, 70), (90, 21), (17, 300)]:
        photo = rng.integers(0, 256, (height, width, 3), np.uint8)
        things = detect_objects.detect(detector, Image.fromarray(photo))

        labels, probabilities, *corners = zip(*suppressed(*in_torch(photo, weights)), strict=True)
        assert 1 < len(labels) < QUERIES
        assert tuple(found.label for found in things) == labels
        np.testing.assert_allclose([found.probability for found in things], probabilities, 1e-4)
        in_pixels = np.hstack(corners).clip(0, 1) * (width, height, width, height)
        np.testing.assert_allclose([found.corners for found in things], in_pixels, atol=1e-2)

    assert compiles() == 2


def test_pretrained_detr_finds_the_cup(capsys, tmp_path):
    try:
        hf_hub_download(detect_objects.MODEL, "model.safetensors")
    except LocalEntryNotFoundError:
        pytest.skip("the Hugging Face hub cannot be reached")

    detect_objects.main(["--device", "cpu", "--side", "224", "--draw", str(tmp_path)])

    cup = re.search(r"cup +\((\d+), (\d+)\) to \((\d+), (\d+)\)", capsys.readouterr().out)
    np.testing.assert_allclose(np.int32(cup.groups()), [170, 17, 411, 305], atol=25)
    with Image.open(tmp_path / "coffee-boxes.png") as drawn:
        assert drawn.getpixel((int(cup[1]) + 1, 150)) == (255, 255, 0)
