"""`SegmentFold`, by `source/segments.cu`, which explains the method."""

from __future__ import annotations

import math
from collections.abc import Sequence

from stitchwork.backends.cuda.handwritten import Handwritten
from stitchwork.backends.cuda.launches import KernelLaunch, Launch
from stitchwork.backends.cuda.nvrtc import packaged_source
from stitchwork.backends.cuda.resources import Resources
from stitchwork.backends.cuda.steps import BuiltStep, Modules, Places, place_of
from stitchwork.compiler.backend import FIXED_SLOT, Call, Place, Substitute
from stitchwork.compiler.options import Options
from stitchwork.graph.op import Op
from stitchwork.graph.tensor import Tensor
from stitchwork.loops.foldings import Folding
from stitchwork.loops.integers import Sizes, evaluate, hint
from stitchwork.ops.segments import SegmentFold

_THREADS = 128
_WARP = 32
_SHORTEST_PIECE = 32


class FoldInTeams(Substitute, Handwritten):
    primitive: SegmentFold
    claimant = "CUDA sparse kernel"

    def build(self, call: Call, resources: Resources, options: Options) -> BuiltStep:
        return _Step(call, self.primitive.fold, resources)


def claim_sparse(op: Op, inputs: Sequence[Tensor]) -> Tensor | None:
    return FoldInTeams(op)(*inputs) if isinstance(op, SegmentFold) else None


class _Step:
    def __init__(self, call: Call, fold: Folding, resources: Resources) -> None:
        self._call, self._resources = call, resources
        source, picks, _, *weights = call.operands
        self._width = 4 if hint(source.shape[1]) >= _WARP else 1
        self.sources: Sequence[str] = [
            f"using Value = {call.result.dtype};\n"
            f"using Pick = {picks.buffer.dtype};\n"
            f"using Wide = {'float64' if call.result.dtype.is_float else 'uint64'};\n"
            f"constexpr int width = {self._width};\n"
            f"constexpr bool is_sum = {int(fold is Folding.ADD)};\n"
            f"constexpr bool is_weighted = {len(weights)};\n" + packaged_source("segments.cu")
        ]

    def bind(self, modules: Modules, sizes: Sizes, places: Places) -> Sequence[Launch]:
        call, (source, picks, starts, *weights) = self._call, self._call.operands
        numbers = (*source.shape, *picks.shape, call.result.extents[0])
        sources, columns, entries, rows = (evaluate(number, sizes) for number in numbers)
        # The longest row has about as many pieces as its two ends have entries.
        piece = max(math.isqrt(entries) // 4, _SHORTEST_PIECE)
        lanes = _team_size(math.ceil(columns / self._width), _WARP)
        strips = math.ceil(columns / (lanes * self._width))
        partials = self._resources.workspace(entries // piece * columns * 8)
        views = source, picks, starts, weights[0] if weights else source
        pointers = [place_of(view, sizes, places) for view in views]
        pointers += [places[call.writes[0]], Place(FIXED_SLOT, partials.address)]

        def launch(name: str, tasks: int, length: int) -> Launch:
            members = _team_size(length // 4, _WARP // lanes)
            blocks = math.ceil(tasks * strips * lanes * members / _THREADS)
            integers = [sources, columns, rows, piece, lanes, members]
            module = modules[self.sources[0]]
            return KernelLaunch(module, name, blocks, _THREADS, pointers, integers, partials)

        first = [launch("fold_pieces", entries // piece, piece)] if entries >= 2 * piece else []
        return [*first, launch("fold_rows", rows, entries // rows)]


def _team_size(wanted: int, most: int) -> int:
    """A power of two."""
    return min(1 << (max(wanted, 1) - 1).bit_length(), most)
