"""What cuBLASLt and cuDNN have in common, as the rest of the back end sees them."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any, NamedTuple, Protocol

from stitchwork.backends.cuda.epilogue import Fusion
from stitchwork.compiler.backend import Call
from stitchwork.compiler.options import Options
from stitchwork.loops.integers import Sizes

MOST_PLANS = 512
"""How many plans each library's cache holds."""


class Pointers(NamedTuple):
    first: int
    second: int
    output: int
    workspace: int
    bias: int
    residual: int


class LibraryPlan(Protocol):
    workspace_bytes: int

    def enqueue(self, pointers: Pointers, stream: Any) -> None: ...


class Library(Protocol):
    def plan(
        self, call: Call, sizes: Sizes, fusion: Fusion, options: Options
    ) -> LibraryPlan | None:
        """How to compute the call's op and `fusion`, or None if the library declines."""


def form_of(call: Call) -> Hashable:
    """All that a library's plans take from a call. A model's layers repeat a few forms."""
    operands = [(x.shape, x.strides, x.offset, x.buffer.is_aligned) for x in call.operands]
    return call.op, call.result.dtype, *operands


class Planner:
    """Serves the calls of one form, which are bound to the same sizes one after another."""

    def __init__(self, library: Library, call: Call, options: Options) -> None:
        self._library, self._call, self._options = library, call, options
        self._sizes: Sizes | None = None
        self._plans: dict[Fusion, LibraryPlan | None] = {}

    def plan(self, sizes: Sizes, fusion: Fusion) -> LibraryPlan | None:
        """Call it with the GPU's lock."""
        if sizes != self._sizes:
            self._sizes, self._plans = sizes, {}
        if fusion not in self._plans:
            self._plans[fusion] = self._library.plan(self._call, sizes, fusion, self._options)
        return self._plans[fusion]
