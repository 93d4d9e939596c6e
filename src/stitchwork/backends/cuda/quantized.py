"""Instantiates `source/quantized_product.cu`, which explains the method."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from stitchwork.backends.cuda.epilogue import match_epilogue
from stitchwork.backends.cuda.handwritten import Handwritten
from stitchwork.backends.cuda.launches import KernelLaunch, Launch
from stitchwork.backends.cuda.nvrtc import packaged_source
from stitchwork.backends.cuda.products import is_packed
from stitchwork.backends.cuda.resources import Resources
from stitchwork.backends.cuda.steps import BuiltStep, Modules, Places, place_of
from stitchwork.compiler.backend import Call
from stitchwork.compiler.options import Options
from stitchwork.compiler.panels import Panels
from stitchwork.compiler.quantized_products import PackedProduct, fuse_decoding, tile_height
from stitchwork.graph.op import Op
from stitchwork.graph.tensor import Tensor
from stitchwork.loops.buffers import View
from stitchwork.loops.dtypes import DType
from stitchwork.loops.indexing import Shape, volume
from stitchwork.loops.integers import Sizes, ceil_divide, evaluate, hint

_WORDS_PER_PIECE = 4
_FEW_BLOCKS = 128
"""About one for each multiprocessor."""
_HALF_IN_PTX = {DType.float16: "f16", DType.bfloat16: "bf16"}


@dataclass(frozen=True)
class QuantizedMatMul(Handwritten):
    """Of the rows, the words `[steps, columns, 16]` and the parameters."""

    code_type: DType
    claimant = "CUDA quantized product"

    def shape(self, x: Shape, words: Shape, parameters: Shape) -> Shape:
        return (x[0], words[1])

    def reads_in_place(self, number: int, operand: View) -> bool:
        return is_packed(operand)

    def flops(self, call: Call, sizes: Sizes) -> int:
        return 2 * evaluate(volume((*call.result.extents, call.operands[0].shape[1])), sizes)

    def absorbs(self, call: Call) -> bool:
        return match_epilogue(call) is not None

    def build(self, call: Call, resources: Resources, options: Options) -> BuiltStep:
        return QuantizedStep(call, self.code_type)


def claim_quantized(op: Op, inputs: Sequence[Tensor]) -> Tensor | None:
    return fuse_decoding(op, inputs, _multiply)


def _multiply(product: PackedProduct) -> Tensor:
    x, words = product.in_words(_WORDS_PER_PIECE)
    steps = Panels(4 * _WORDS_PER_PIECE)(words.mT)
    return QuantizedMatMul(product.op.code_type)(x, steps, product.parameters)


def _layout(rows: int, columns: int, dtype: DType) -> tuple[int, int]:
    """A block's tiles and warps. Tiles share each load of the rows, but leave fewer blocks."""
    tiles = 4 if rows > 1 and not dtype.is_half else 2
    while tiles > 1 and columns < 16 * tiles * _FEW_BLOCKS:
        tiles //= 2
    return tiles, 16 if tiles < 4 and columns <= 16 * tiles * _FEW_BLOCKS else 8


class QuantizedStep:
    def __init__(self, call: Call, code_type: DType) -> None:
        epilogue = match_epilogue(call)
        assert epilogue is not None, "a call absorbs only what matches"
        self._call, self._epilogue = call, epilogue
        (rows, columns), dtype = call.result.extents, call.result.dtype
        parameters, self._piece = call.operands[2], _WORDS_PER_PIECE * 32 // code_type.bits
        self._rows = tile_height(rows, 16 if dtype.is_half else 4)
        self._tiles, self._warps = _layout(self._rows, hint(columns), dtype)
        constants = {
            "BITS": code_type.bits,
            "IS_SIGNED": code_type.is_signed,
            "PARAMETERS": parameters.shape[2],
            "ROWS": self._rows,
            "TILES": self._tiles,
            "WARPS": self._warps,
            "IS_BFLOAT16": dtype is DType.bfloat16,
            "HAS_HALF_PARAMETERS": parameters.buffer.dtype is dtype,
            **{f"HAS_{name.upper()}": has for name, has in epilogue.fusion._asdict().items()},
        }
        lines = [
            f"using Element = {dtype};",
            f"using Parameter = {parameters.buffer.dtype};",
            *([f'#define HALF_IN_PTX "{_HALF_IN_PTX[dtype]}"'] if dtype.is_half else []),
            *(f"constexpr int {name} = {int(value)};" for name, value in constants.items()),
        ]
        self.sources: Sequence[str] = ["\n".join([*lines, packaged_source("quantized_product.cu")])]

    def bind(self, modules: Modules, sizes: Sizes, places: Places) -> Sequence[Launch]:
        (x, words, parameters), (output, bias, residual, _) = self._call.operands, self._epilogue
        extents = (*x.shape, words.shape[1], *parameters.shape[:2])
        rows, depth, columns, groups, column_groups = (evaluate(n, sizes) for n in extents)
        pointers = [place_of(view, sizes, places) for view in self._call.operands]
        pointers += [places[buffer or output] for buffer in (bias, residual, output)]
        pieces = depth // self._piece
        integers = [rows, columns, pieces, pieces // groups, column_groups]
        blocks = int(ceil_divide(rows, self._rows) * ceil_divide(columns, 16 * self._tiles))
        module = modules[self.sources[0]]
        return [KernelLaunch(module, "multiply", blocks, 32 * self._warps, pointers, integers)]
