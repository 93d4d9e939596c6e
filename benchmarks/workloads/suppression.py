"""Non-maximum suppression, from unsorted scores to the indices that are kept."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

import stitchwork as sw
from benchmarks.peers import EAGER
from benchmarks.workload import Arrays, Compiler, Function, Row, Workload

IOU_THRESHOLD = 0.5


class Suppression(Workload):
    """Boxes with sides of 20 to 100 in a square of 1000. PyTorch's op is torchvision's.

    The peers give only the kept indices, so theirs are padded with -1 as ours are.
    """

    @property
    def tolerance(self) -> float:
        return 0

    def generate(self, rng: np.random.Generator) -> Arrays:
        (count,) = self.shape
        sides = rng.uniform(20, 100, (1, count, 2))
        low = rng.uniform(0, 1000 - sides)
        scores = (rng.permutation(count)[None] + 1) / count  # The peers break ties as they like.
        return [np.concatenate([low, low + sides], 2).astype(self.dtype), scores.astype(self.dtype)]

    def with_stitchwork(self, boxes: sw.Tensor, scores: sw.Tensor) -> Sequence[sw.Tensor]:
        return [sw.non_max_suppression(boxes, scores, iou_threshold=IOU_THRESHOLD)[0]]

    def with_torch(self, device: str, compiler: Compiler) -> Function:
        from torch.nn.functional import pad
        from torchvision.ops import nms

        def suppress(boxes: Any, scores: Any) -> Sequence[Any]:
            kept = nms(boxes[0], scores[0], IOU_THRESHOLD)
            return [pad(kept, (0, self.shape[0] - len(kept)), value=-1)]

        return suppress

    def with_onnx(self, *feeds: NDArray[Any]) -> bytes:
        from onnx.parser import parse_model

        (count,) = self.shape
        model = f"""
            <ir_version: 9, opset_import: ["" : 20]>
            suppress (float[1, {count}, 4] boxes, float[1, {count}] scores) => (int64[M] result)
            <int64[1] one = {{1}}, int64 two = {{2}}, int64[1] count = {{{count}}},
             int64[1] zero = {{0}}, int64 none = {{-1}}, float[1] iou = {{{IOU_THRESHOLD}}}>
            {{
                of_one_class = Unsqueeze(scores, one)
                triples = NonMaxSuppression(boxes, of_one_class, count, iou)
                kept = Gather <axis = 1> (triples, two)
                found = Shape(kept)
                missing = Sub(count, found)
                padding = Concat <axis = 0> (zero, missing)
                result = Pad(kept, padding, none)
            }}"""
        return parse_model(model).SerializeToString()


HOST_PEERS = ("onnxruntime", "openvino")

CPU = [
    Row("suppression", Suppression((10_000,)), 1.5, HOST_PEERS),
    Row("suppression-odd", Suppression((7_919,)), 1.5, HOST_PEERS),
]
CUDA = [
    Row("suppression", Suppression((10_000,)), 5, EAGER),
    Row("suppression-odd", Suppression((7_919,)), 5, EAGER),
]
