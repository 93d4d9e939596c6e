"""Recurrent layers. Their gradient ops compute the states again, and do not read the saved ones."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import stitchwork as sw
from stitchwork.objc.bridge.objects import expect, snake_case
from stitchwork.objc.graph.descriptors import (
    Descriptor,
    MPSGraphGRUDescriptor,
    MPSGraphLSTMDescriptor,
    MPSGraphSingleGateRNNDescriptor,
)
from stitchwork.objc.graph.operands import extent
from stitchwork.objc.graph.recording import op

_OUR_NAMES = {"init_state": "initial_state", "init_cell": "initial_cell"}
_SAVED = "z_state", "cell_output_fwd", "output_fwd"
_DIFFERENTIATED = (
    "recurrent_weight",
    "input_weight",
    "bias",
    "peephole",
    "initial_state",
    "initial_cell",
    "secondary_bias",
)
"""After the source, in the order of a gradient op's results."""


class _Layer(NamedTuple):
    function: Callable[..., tuple[sw.Tensor, ...]]
    kind: type[Descriptor]
    states: int

    def _keywords(self, descriptor: Any, operands: dict[str, Any]) -> dict[str, Any]:
        expect(descriptor, self.kind, "the descriptor")
        options = {snake_case(name): getattr(descriptor, name)() for name in self.kind._properties}
        return options | {_OUR_NAMES.get(name, name): x for name, x in operands.items()}

    def forward(self, x: sw.Tensor, descriptor: Any, **operands: Any) -> list[sw.Tensor]:
        """MPSGraph has no results for the last states."""
        first, *others = self.function(x, **self._keywords(descriptor, operands))
        return [first, *others[self.states :]]

    def backward(
        self, x: sw.Tensor, descriptor: Any, source_gradient: sw.Tensor, **operands: Any
    ) -> Any:
        last = [operands.pop(name, None) for name in ("state_gradient", "cell_gradient")]
        seeds = [None if g is None else _as_matrix(g) for g in last[: self.states]]
        keywords = self._keywords(
            descriptor, {k: v for k, v in operands.items() if k not in _SAVED}
        )
        wrt: list[Any] = [0, *(name for name in _DIFFERENTIATED if keywords.get(name) is not None)]
        return sw.pullback(self.function, [source_gradient, *seeds], x, wrt=wrt, **keywords)


def _as_matrix(state: sw.Tensor) -> sw.Tensor:
    """It may have a leading axis of 1."""
    return sw.reshape(state, (extent(state, -2), extent(state, -1)))


def _add(name: str, layer: _Layer, saved: str, forward: list[str], backward: list[str]) -> None:
    op(
        *(f"{name}WithSourceTensor:recurrentWeight:{x}descriptor:" for x in forward),
        by_keyword=True,
    )(layer.forward)
    start = f"{name}GradientsWithSourceTensor:recurrentWeight:sourceGradient:zState:{saved}"
    op(*(f"{start}{x}descriptor:" for x in backward), by_keyword=True)(layer.backward)


_USUAL = "inputWeight:bias:initState:"
_add(
    "singleGateRNN",
    _Layer(sw.rnn, MPSGraphSingleGateRNNDescriptor, states=1),
    saved="",
    forward=["initState:", _USUAL, f"{_USUAL}mask:"],
    backward=["initState:", _USUAL, f"{_USUAL}mask:", f"stateGradient:{_USUAL}mask:"],
)
_add(
    "LSTM",
    _Layer(sw.lstm, MPSGraphLSTMDescriptor, states=2),
    saved="cellOutputFwd:",
    forward=["initState:initCell:", f"{_USUAL}initCell:", f"{_USUAL}initCell:mask:peephole:"],
    backward=[
        "",
        f"{_USUAL}initCell:",
        f"{_USUAL}initCell:mask:",
        f"stateGradient:cellGradient:{_USUAL}initCell:mask:peephole:",
    ],
)
_add(
    "GRU",
    _Layer(sw.gru, MPSGraphGRUDescriptor, states=1),
    saved="outputFwd:",
    forward=["inputWeight:bias:", _USUAL, f"{_USUAL}mask:secondaryBias:"],
    backward=["inputWeight:bias:", _USUAL, f"stateGradient:{_USUAL}mask:secondaryBias:"],
)
