"""RNN, GRU and LSTM, as cells of `sw.recurrence`.

The built-in layers lack clipping and most activations, and their peepholes all see the old cell.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import stitchwork as sw
from stitchwork.errors import OnnxError
from stitchwork.graph.tensor import Tensor
from stitchwork.onnx.operators.elementwise import choice, softsign, thresholded_relu
from stitchwork.onnx.sizes import are_known, extent, require_extents, with_rank, zeros
from stitchwork.onnx.translators import translates

Activation = Callable[[Tensor], Tensor]
Cell = Callable[[list[Tensor], Tensor], list[Tensor]]
"""From the state and a step's projected input to the next state, which begins with `h`."""

_ACTIVATIONS: dict[str, tuple[Callable[..., Tensor], tuple[float, ...]]] = {
    "relu": (sw.relu, ()),
    "tanh": (sw.tanh, ()),
    "sigmoid": (sw.sigmoid, ()),
    "softplus": (sw.softplus, ()),
    "softsign": (softsign, ()),
    "elu": (sw.elu, (1.0,)),
    "leakyrelu": (sw.leaky_relu, (0.01,)),
    "thresholdedrelu": (lambda x, alpha: thresholded_relu(x, alpha=alpha), (1.0,)),
    "affine": (lambda x, alpha, beta: alpha * x + beta, (1.0, 0.0)),
    "hardsigmoid": (sw.hard_sigmoid, (0.2, 0.5)),
    "scaledtanh": (lambda x, alpha, beta: alpha * sw.tanh(beta * x), (1.0, 1.0)),
}
"""With the defaults of those among alpha and beta that each takes."""
_REVERSALS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}


class _Direction(NamedTuple):
    """What a cell is made from."""

    number: int
    units: int
    weights: Tensor
    """`[units, gates * units]`"""
    activations: list[Activation]
    clipped: Activation

    def gates(self, x: Tensor, count: int) -> list[Tensor]:
        return [x[..., k * self.units : (k + 1) * self.units] for k in range(count)]


def _activations(
    names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]
) -> list[Activation]:
    """Each takes the next alpha and the next beta only if it has a use for them."""
    supplies, functions = (iter(alphas), iter(betas)), []
    for name in names:
        function, defaults = choice(_ACTIVATIONS, name.lower(), "an activation")
        parameters = [
            next(supply, default) for supply, default in zip(supplies, defaults, strict=False)
        ]
        functions.append(partial(lambda f, rest, x: f(x, *rest), function, parameters))
    return functions  # type: ignore[return-value]


def _layer(
    make_cell: Callable[[_Direction], Cell],
    gates: int,
    usual_activations: list[str],
    x: Tensor,
    input_weights: Tensor,
    weights: Tensor,
    bias: Tensor | None,
    lengths: Tensor | None,
    states: list[Tensor | None],
    *,
    activations: Sequence[str] = (),
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    layout: int = 0,
) -> tuple[Tensor, ...]:
    """`bias` is `[directions, gates * units]`, and is added to the projected input."""
    reversals, each = choice(_REVERSALS, direction, "direction"), len(usual_activations)
    functions = _activations(
        activations or usual_activations * 2, activation_alpha, activation_beta
    )
    units = hidden_size or extent(weights, -1)
    if not are_known(units) or len(functions) < each * len(reversals):
        raise OnnxError(f"it needs hidden_size, and {each} activations for each direction")

    require_extents(input_weights, [len(reversals), gates * units, None], "W")
    require_extents(weights, [len(reversals), gates * units, units], "R")

    def time_first(y: Tensor) -> Tensor:
        return sw.moveaxis(with_rank(y, 3), 0, 1) if layout else with_rank(y, 3)

    def clipped(y: Tensor) -> Tensor:
        return y if clip is None else sw.clip(y, -clip, clip)

    x, weights, results = time_first(x), with_rank(weights, 3), []
    blank = zeros(x.graph, [extent(x, 1), units], x.dtype)
    for k, reverse in enumerate(reversals):
        cell = make_cell(_Direction(k, units, weights[k].mT, functions[k * each :][:each], clipped))
        steps = x @ with_rank(input_weights, 3)[k].mT
        last, outputs = sw.recurrence(
            partial(_step, cell),
            [blank if state is None else time_first(state)[k] for state in states],
            steps if bias is None else steps + bias[k],
            reverse=reverse,
            lengths=lengths,
        )
        results.append([outputs, *last])
    outputs, *last = (sw.stack(parts, axis=-3) for parts in zip(*results, strict=True))
    return tuple(sw.moveaxis(y, -2, 0) if layout else y for y in (outputs, *last))


def _step(cell: Cell, state: list[Tensor], x: Tensor) -> tuple[list[Tensor], Tensor]:
    following = cell(state, x)
    return following, following[0]


def _summed(bias: Tensor | None) -> Tensor | None:
    """ONNX has one bias for the input and one for the state."""
    return None if bias is None else sw.add(*sw.split(bias, 2, axis=1))


@translates("RNN", since=7)
def rnn(
    x: Tensor,
    input_weights: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    h: Tensor | None = None,
    **attributes: Any,
) -> tuple[Tensor, ...]:
    def make_cell(d: _Direction) -> Cell:
        return lambda state, step: [d.activations[0](d.clipped(step + state[0] @ d.weights))]

    operands = x, input_weights, weights, _summed(bias), lengths
    return _layer(make_cell, 1, ["Tanh"], *operands, [h], **attributes)


@translates("GRU", since=7)
def gru(
    x: Tensor,
    input_weights: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    h: Tensor | None = None,
    *,
    linear_before_reset: int = 0,
    **attributes: Any,
) -> tuple[Tensor, ...]:
    outer, inner = _summed(bias), None
    if bias is not None and linear_before_reset:
        of_input, of_state = sw.split(bias, 2, axis=1)
        *early, inner = sw.split(of_state, 3, axis=1)
        outer = of_input + sw.concat([*early, sw.zeros_like(inner)], axis=1)

    def make_cell(d: _Direction) -> Cell:
        (f, g), late_bias = d.activations, None if inner is None else inner[d.number]
        early = d.weights if linear_before_reset else d.weights[:, : 2 * d.units]
        late = d.weights[:, 2 * d.units :]

        def cell(state: list[Tensor], step: Tensor) -> list[Tensor]:
            (h,), fed = state, d.gates(step, 3)
            sums = d.gates(h @ early, 3 if linear_before_reset else 2)
            z, r = (f(d.clipped(fed[k] + sums[k])) for k in (0, 1))
            if linear_before_reset:
                recurrent = r * (sums[2] if late_bias is None else sums[2] + late_bias)
            else:
                recurrent = (r * h) @ late
            return [(1 - z) * g(d.clipped(fed[2] + recurrent)) + z * h]

        return cell

    operands = x, input_weights, weights, outer, lengths
    return _layer(make_cell, 3, ["Sigmoid", "Tanh"], *operands, [h], **attributes)


@translates("LSTM", since=7)
def lstm(
    x: Tensor,
    input_weights: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    h: Tensor | None = None,
    c: Tensor | None = None,
    peepholes: Tensor | None = None,
    *,
    input_forget: int = 0,
    **attributes: Any,
) -> tuple[Tensor, ...]:
    def make_cell(d: _Direction) -> Cell:
        f, g, squash = d.activations
        peeps = None if peepholes is None else d.gates(peepholes[d.number], 3)

        def cell(state: list[Tensor], step: Tensor) -> list[Tensor]:
            h, c = state
            sums = d.gates(step + h @ d.weights, 4)

            def gate(k: int, c: Tensor) -> Tensor:
                """They lie in the order input, output, forget."""
                return f(d.clipped(sums[k] if peeps is None else sums[k] + peeps[k] * c))

            admitted = gate(0, c)
            c = (1 - admitted if input_forget else gate(2, c)) * c + admitted * g(
                d.clipped(sums[3])
            )
            return [gate(1, c) * squash(c), c]

        return cell

    operands = x, input_weights, weights, _summed(bias), lengths
    return _layer(make_cell, 4, ["Sigmoid", "Tanh", "Tanh"], *operands, [h, c], **attributes)
