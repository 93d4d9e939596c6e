"""Philox4x32-10, the generator behind every random op. Its bits depend only on an index."""

from __future__ import annotations

import math
import secrets
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from stitchwork.errors import DTypeError, GraphError, ShapeError
from stitchwork.graph.op import Elements, Primitive
from stitchwork.graph.tensor import Tensor
from stitchwork.graph.types import shapes_differ
from stitchwork.loops.dtypes import DType
from stitchwork.loops.indexing import Index, Shape, ravel
from stitchwork.loops.integers import Int, ceil_divide
from stitchwork.loops.scalars import Scalar, convert, position, select, within

_MULTIPLIERS = 0xD2511F53, 0xCD9E8D57
_KEY_STEPS = 0x9E3779B9, 0xBB67AE85
_ROUNDS = 10
_WORDS = 4


def random_state(
    seed: int | None = None, *, counter: int | None = None, key: int | None = None
) -> NDArray[np.int32]:
    """The seven int32 that a random op starts from: 1, a 128-bit counter and a 64-bit key.

    They come from a `seed`, as in MPSGraph, or are given. With no argument they are unpredictable.
    """
    if not all(isinstance(x, int | np.integer | None) for x in (seed, counter, key)):
        raise GraphError("random_state: a seed, a counter and a key must be integers")
    if seed is not None:
        if counter is not None or key is not None:
            raise GraphError("random_state: give a seed, or a counter and a key, but not both")
        words, z = [1] * 7, int(seed) % 2**32 * 2**16 + 0x330E
        for place in (2, 1, 4, 3, 6, 5):  # The recurrence of rand48.
            z = (0x5DEECE66D * z + 11) % 2**48
            words[place] = z >> 16
        return np.array(words, np.uint32).view(np.int32)
    if counter is None and key is None:
        counter, key = secrets.randbits(128), secrets.randbits(64)
    counter, key = int(counter or 0), int(key or 0)
    if not (0 <= counter < 2**128 and 0 <= key < 2**64):
        raise GraphError("random_state: a counter has 128 bits and a key 64, and neither a sign")
    return np.frombuffer((1 | counter << 32 | key << 160).to_bytes(28, "little"), "<i4").copy()


def check_state(state: Tensor) -> None:
    if state.dtype is not DType.int32:
        raise DTypeError("the state must be int32; make one with sw.random_state")
    if shapes_differ(state.extents, (7,)):
        raise ShapeError("the state must have shape [7]; make one with sw.random_state")


def _word(state: Elements, number: int) -> Scalar:
    return convert(state((number,)), DType.uint32)


def _halves(x: Scalar) -> tuple[Scalar, Scalar]:
    return convert(x, DType.uint32), convert(x >> 32, DType.uint32)


def _counter(state: Elements, ahead: Int) -> list[Scalar]:
    """Its four words, some blocks further on."""
    a, b, c, d = (convert(_word(state, k), DType.uint64) for k in range(1, 5))
    step = convert(position(ahead), DType.uint64)
    low = (a | (b << 32)) + step
    return [*_halves(low), *_halves((c | (d << 32)) + convert(low < step, DType.uint64))]


@dataclass(frozen=True)
class Philox(Primitive):
    """Random uint32: row-major element i is word `i % 4` of block `counter + i // 4`."""

    extents: Shape
    of_pair: int | None = None
    """If given, elements 2k and 2k + 1 both get the word of element `2k + of_pair`."""
    stream: int = 0
    """Changes the key, for other words at the same counter."""

    def shape(self, state: Shape) -> Shape:
        return self.extents

    def result_dtype(self, *dtypes: DType) -> DType:
        return DType.uint32

    def lower(self, at: Index, state: Elements) -> Scalar:
        i = ravel(at, self.extents)
        words, keys = _counter(state, i // _WORDS), [_word(state, 5), _word(state, 6)]
        if self.stream:
            keys[1] = ~keys[1] + self.stream
        for _ in range(_ROUNDS):
            (low_a, high_a), (low_c, high_c) = (
                _halves(convert(word, DType.uint64) * factor)
                for word, factor in zip(words[::2], _MULTIPLIERS, strict=True)
            )
            words = [high_c ^ words[1] ^ keys[0], low_c, high_a ^ words[3] ^ keys[1], low_a]
            keys = [key + step for key, step in zip(keys, _KEY_STEPS, strict=True)]
        is_even = within(i % 2 if self.of_pair is None else self.of_pair, 1)
        return select(within(i % 4, 2), select(is_even, *words[:2]), select(is_even, *words[2:]))


@dataclass(frozen=True)
class Advance(Primitive):
    """The state that follows a draw of this shape."""

    drawn: Shape

    def shape(self, state: Shape) -> Shape:
        return (7,)

    def lower(self, at: Index, state: Elements) -> Scalar:
        value = state(at)
        blocks = ceil_divide(math.prod(self.drawn), _WORDS)
        for place, word in enumerate(_counter(state, blocks), 1):
            value = select(within(at[0] - place, 1), convert(word, DType.int32), value)
        return value
