"""Einstein summation, as matrix products from left to right."""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

import stitchwork as sw
from stitchwork.errors import OnnxError
from stitchwork.graph.tensor import Tensor
from stitchwork.onnx.sizes import Size, are_known, extent, iota, rank, with_rank
from stitchwork.onnx.translators import translates

Label = str | int
"""A letter, or for an axis under `...` its distance from the end of those."""


class _Term(NamedTuple):
    x: Tensor
    labels: list[Label]

    def arranged(self, labels: Sequence[Label]) -> Tensor:
        return sw.permute_dims(self.x, [self.labels.index(label) for label in labels])

    def extents(self, labels: Sequence[Label]) -> list[Size]:
        return [extent(self.x, self.labels.index(label)) for label in labels]

    def keeping(self, wanted: Collection[Label]) -> _Term:
        """The sum over its other labels."""
        if not (axes := [k for k, label in enumerate(self.labels) if label not in wanted]):
            return self
        total = sw.sum(self.x, axis=axes, dtype=self.x.dtype)
        return _Term(total, [label for label in self.labels if label in wanted])


@translates("Einsum")
def einsum(*operands: Tensor, equation: str) -> Tensor:
    left, arrow, right = equation.replace(" ", "").partition("->")
    terms = [_term(x, text) for x, text in zip(operands, left.split(","), strict=True)]
    spread = max(sum(isinstance(label, int) for label in term.labels) for term in terms)
    if not arrow:
        right = "..." + "".join(sorted(c for c in left if c.isalpha() and left.count(c) == 1))
    result, (total, *rest) = _labels(right, spread), terms
    if len(set(result)) < len(result) or not set(right) <= {*left, "."}:
        raise OnnxError(f"the result's letters in {equation!r} must differ, and be the operands'")
    while rest:
        term = rest.pop(0)
        total = _product(total, term, {*result, *(label for t in rest for label in t.labels)})
    return total.keeping(result).arranged(result)


def _labels(text: str, spread: int) -> list[Label]:
    if not re.fullmatch(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*", text):
        raise OnnxError(f"{text!r} is not a term of an equation")
    before, dots, after = text.partition("...")
    return [*before, *range(spread if dots else 0, 0, -1), *after]


def _term(x: Tensor, text: str) -> _Term:
    """With diagonals taken, so that each label appears once."""
    letters = len(text.replace("...", ""))
    x = x if "..." in text else with_rank(x, letters)
    if len(labels := _labels(text, rank(x) - letters)) != rank(x):
        raise OnnxError(f"the term {text!r} does not fit {x!r}")
    while repeated := [label for label in labels if labels.count(label) > 1]:
        first = labels.index(repeated[0])
        second, size = labels.index(repeated[0], first + 1), extent(x, first)
        others = [k for k in range(len(labels)) if k not in (first, second)]
        square = sw.moveaxis(x, (first, second), (-2, -1))
        flat = sw.reshape(square, [*(extent(x, k) for k in others), size * size])
        x = sw.gather(flat, iota(x.graph, size) * (size + 1), axis=-1)
        labels = [*(labels[k] for k in others), repeated[0]]
    return _Term(x, labels)


def _product(a: _Term, b: _Term, needed: Collection[Label]) -> _Term:
    a, b = a.keeping({*needed, *b.labels}), b.keeping({*needed, *a.labels})
    shared = [label for label in a.labels if label in b.labels]
    batch, summed = [k for k in shared if k in needed], [k for k in shared if k not in needed]
    rows, columns = ([label for label in t.labels if label not in shared] for t in (a, b))
    depths = list(map(_broadcast, a.extents(summed), b.extents(summed)))

    def matrices(term: _Term, own: list[Label]) -> Tensor:
        x = sw.broadcast_to(term.arranged(batch + own + summed), term.extents(batch + own) + depths)
        return sw.reshape(
            x, [*term.extents(batch), math.prod(term.extents(own)), math.prod(depths)]
        )

    y = matrices(a, rows) @ matrices(b, columns).mT
    shape = [*(extent(y, k) for k in range(len(batch))), *a.extents(rows), *b.extents(columns)]
    return _Term(sw.reshape(y, shape), batch + rows + columns)


def _broadcast(m: Size, n: Size) -> Size:
    if are_known(m):
        return n if m == 1 else m
    return sw.where(sw.equal(m, 1), n, m)
