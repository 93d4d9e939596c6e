"""Find things in photographs. Resizing, a DETR network and suppression are one executable."""

import argparse
import json
import sys
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

import numpy as np
from classify_photo import DEVIATION, MEAN, open_photo
from detr import Detr
from huggingface_hub import hf_hub_download
from PIL import Image, ImageDraw
from resnet import Weights
from safetensors import SafetensorError
from safetensors.numpy import load_file

import stitchwork as sw

MODEL = "facebook/detr-resnet-50"
COFFEE = Path(str(files("skimage") / "data" / "coffee.png"))
SIDE = 640
CONFIDENCE = 0.7
OVERLAP = 0.5  # Of two boxes of one class that overlap by more, the likelier is kept.


class Found(NamedTuple):
    label: int
    probability: float
    corners: list[float]  # Left, top, right and bottom, in the photograph's pixels.


def pretrained_model() -> tuple[Weights, dict[int, str]]:
    """The weights, and the names of COCO's classes."""
    config = json.loads(Path(hf_hub_download(MODEL, "config.json")).read_bytes())
    names = {int(label): name for label, name in config["id2label"].items()}
    return load_file(hf_hub_download(MODEL, "model.safetensors")), names


def compile_detector(
    weights: Weights, side: int, confidence: float, device: str | None
) -> sw.Executable:
    """From RGB bytes of any height and width to labels, probabilities and corners, best first.

    There is a row for each of the network's queries. Those left over have probability 0.
    """
    graph = sw.Graph()
    photo = graph.placeholder((None, None, 3), sw.uint8, name="photo")
    pixels = sw.resize(sw.astype(photo, sw.float32), (side, side), layout="hwc")
    logits, boxes = Detr(graph, weights)((pixels / 255 - MEAN) / DEVIATION)

    scores = sw.softmax(logits)[:, :-1]
    (kept,) = sw.non_max_suppression(
        boxes[None],
        scores[None],
        iou_threshold=OVERLAP,
        score_threshold=confidence,
        per_class=True,
        coordinates="centers_width_first",
    )
    centres, sides = boxes[:, :2], boxes[:, 2:]
    extents = sw.astype(sw.shape(photo)[1::-1], sw.float32)
    corners = [sw.clip(centres + way * sides, 0, 1) * extents for way in (-0.5, 0.5)]
    columns = sw.argmax(scores, axis=1), sw.max(scores, axis=1), sw.concat(corners, axis=1)
    return sw.compile([photo], [sw.gather(column, kept) for column in columns], device=device)


def detect(detector: sw.Executable, photo: Image.Image) -> list[Found]:
    columns = (np.asarray(column).tolist() for column in detector(np.asarray(photo)))
    return [found for found in map(Found, *columns) if found.probability > 0]


def draw(photo: Image.Image, things: list[Found], names: dict[int, str]) -> None:
    pen, stroke = ImageDraw.Draw(photo), max(photo.size) // 300 + 1
    for label, _, corners in things:
        pen.rectangle(corners, outline="yellow", width=stroke)
        inside = [edge + 2 * stroke for edge in corners[:2]]
        pen.text(inside, names[label], fill="yellow", font_size=6 * stroke)


def parse(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, usage=argparse.SUPPRESS)
    add = parser.add_argument
    add("photos", nargs="*", type=Path, default=[COFFEE], help="default: a cup of coffee")
    add("--confidence", type=float, default=CONFIDENCE, help=f"the least; default: {CONFIDENCE}")
    add("--side", type=int, default=SIDE, help=f"of the network's square input; default: {SIDE}")
    add("--draw", type=Path, metavar="FOLDER", help="save copies here, with the boxes drawn")
    add("--device", help="cpu, cuda or cuda:N (default: a GPU if there is one)")
    options = parser.parse_args(arguments)
    if options.side < 32:
        parser.error("--side must be at least 32")
    if options.draw and not options.draw.is_dir():
        parser.error(f"there is no folder {options.draw}")
    return options


def main(arguments: list[str] | None = None) -> None:
    options = parse(arguments)
    try:
        photos = {path: open_photo(path) for path in options.photos}
    except (OSError, Image.DecompressionBombError) as error:
        sys.exit(f"error: cannot read the photograph: {error}")
    try:
        weights, names = pretrained_model()
    except (OSError, SafetensorError) as error:
        sys.exit(f"error: cannot load the weights: {error}")
    detector = compile_detector(weights, options.side, options.confidence, options.device)
    for path, photo in photos.items():
        things = detect(detector, photo)
        print(f"{path.name}, {photo.width}x{photo.height}:{'' if things else ' nothing found'}")
        for label, probability, corners in things:
            left, top, right, bottom = map(round, corners)
            print(f"{probability:7.1%}  {names[label]:14} ({left}, {top}) to ({right}, {bottom})")
        if options.draw:
            draw(photo, things, names)
            photo.save(options.draw / f"{path.stem}-boxes.png")


if __name__ == "__main__":
    try:
        main()
    except sw.StitchworkError as error:
        sys.exit(f"error: {error}")
