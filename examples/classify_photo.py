"""Label a photograph with a ResNet that timm trained on ImageNet."""

import argparse
import json
import sys
from importlib.resources import files
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from PIL import Image, ImageOps
from resnet import Weights, constants, random_weights, resnet, with_dtype
from safetensors import SafetensorError
from safetensors.numpy import load_file

import stitchwork as sw

CAT = Path(str(files("skimage") / "data" / "chelsea.png"))
TOLERANCE = 1e-4

# How timm prepares images for these models.
SIZE, CROP = 224, 0.95
MEAN, DEVIATION = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


def open_photo(path: Path) -> Image.Image:
    """Upright, in RGB."""
    with Image.open(path) as file:
        photo = ImageOps.exif_transpose(file)
    if photo.mode.startswith("I;16"):  # Converting would clip these, not scale them.
        photo = photo.point(lambda level: level / 257)
    return photo.convert("RGB")


def load_photo(path: Path) -> NDArray[np.float32]:
    """The middle of a photograph, as a normalized NCHW batch of one."""
    photo = ImageOps.fit(open_photo(path), (SIZE, SIZE), bleed=(1 - CROP) / 2)
    pixels = (np.asarray(photo, np.float32) / 255 - MEAN) / DEVIATION
    return np.ascontiguousarray(pixels.transpose(2, 0, 1)[None])


def pretrained_weights(depth: int) -> Weights:
    return load_file(hf_hub_download(f"timm/resnet{depth}.a1_in1k", "model.safetensors"))


def class_names() -> dict[int, str]:
    """ImageNet's names, which timm's repositories leave out."""
    config = json.loads(Path(hf_hub_download("microsoft/resnet-50", "config.json")).read_bytes())
    return {int(index): name for index, name in config["id2label"].items()}


def classify(
    images: NDArray[np.float32], weights: Weights, device: str | None
) -> tuple[sw.Array, ...]:
    """The logits and the probabilities."""
    graph = sw.Graph()
    x = graph.placeholder(images.shape, name="images")
    logits = resnet(x, constants(graph, with_dtype(weights, np.float32)))
    return sw.run({x: images}, [logits, sw.softmax(logits)], device=device)


def print_likeliest(probabilities: NDArray[np.float32], names: dict[int, str]) -> None:
    for index in np.argsort(-probabilities)[:5]:
        print(f"{probabilities[index]:7.1%}  {names.get(index, f'class {index}')}")


def check(logits: sw.Array, images: NDArray[np.float32], weights: Weights) -> None:
    try:
        from torch_resnet import float64_logits
    except ImportError:
        sys.exit("error: --check needs PyTorch: pip install torch")
    difference = np.abs(np.asarray(logits) - float64_logits(images, weights)).max()
    print(f"The logits differ from PyTorch's, in float64, by at most {difference:.1e}")
    if not difference <= TOLERANCE:
        sys.exit(f"error: that is more than {TOLERANCE:.0e}")


def parse(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, usage=argparse.SUPPRESS)
    parser.add_argument("photo", nargs="?", type=Path, default=CAT, help="default: a cat")
    parser.add_argument("--depth", type=int, choices=(18, 50), default=18, help="default: 18")
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--weights", metavar="FILE", help="a safetensors file, not a download")
    source.add_argument("--random-weights", action="store_true", help="needs no network")
    parser.add_argument("--device", help="cpu, cuda or cuda:N (default: a GPU if there is one)")
    parser.add_argument("--check", action="store_true", help="compare the logits with PyTorch's")
    return parser.parse_args(arguments)


def chosen_model(options: argparse.Namespace) -> tuple[Weights, dict[int, str]]:
    """The weights, and the classes' names if they can be had."""
    if options.random_weights:
        return random_weights(options.depth, np.random.default_rng(0)), {}
    try:
        weights = (
            load_file(options.weights) if options.weights else pretrained_weights(options.depth)
        )
    except (OSError, SafetensorError) as error:
        sys.exit(f"error: cannot load the weights: {error}")
    try:
        return weights, class_names()
    except OSError:
        print("The classes' names could not be downloaded.", file=sys.stderr)
        return weights, {}


def main(arguments: list[str] | None = None) -> None:
    options = parse(arguments)
    try:
        images = load_photo(options.photo)
    except (OSError, Image.DecompressionBombError) as error:
        sys.exit(f"error: cannot read the photograph: {error}")
    weights, names = chosen_model(options)
    try:
        logits, probabilities = classify(images, weights, options.device)
    except KeyError as name:
        sys.exit(f"error: these are not a ResNet's weights: there is no {name}")
    print(f"{options.photo.name}, on {logits.device}:")
    print_likeliest(np.asarray(probabilities)[0], names)
    if options.check:
        check(logits, images, weights)


if __name__ == "__main__":
    try:
        main()
    except sw.StitchworkError as error:
        sys.exit(f"error: {error}")
