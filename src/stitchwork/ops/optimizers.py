"""Gradient descent: the pure steps, and the assigns that apply them to variables."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from stitchwork.errors import GraphError, ShapeError
from stitchwork.graph.composite import composite
from stitchwork.graph.node import Operation
from stitchwork.graph.tensor import Operand, Tensor, Variable
from stitchwork.graph.types import shapes_differ
from stitchwork.loops.dtypes import DType, working_type
from stitchwork.ops.arguments import as_list, common_dtype, require_float
from stitchwork.ops.arithmetic import maximum
from stitchwork.ops.casts import astype, narrowed, widened
from stitchwork.ops.creation import as_tensors
from stitchwork.ops.transcendental import sqrt


def _alike(values: Tensor, *others: Tensor) -> list[Tensor]:
    """Tensors of one shape, in their common working type."""
    require_float(values)
    if any(shapes_differ(other.extents, values.extents) for other in others):
        raise ShapeError("the gradient and the state must have the shape of the values")
    wide = [widened(x) for x in (values, *others)]
    common_dtype(*(x.dtype for x in wide))
    return wide


def _setting(value: Operand) -> Any:
    return widened(value) if isinstance(value, Tensor) else value


@composite()
def sgd(values: Tensor, gradient: Tensor, learning_rate: Operand) -> Tensor:
    """`values - learning_rate * gradient`."""
    old, g = _alike(values, gradient)
    return narrowed(old - g * _setting(learning_rate), values.dtype)


def _check_decays(**decays: Any) -> None:
    for name, decay in decays.items():
        if isinstance(decay, int | float) and not 0 <= decay < 1:
            raise GraphError(f"{name} must be at least 0 and below 1, not {decay}")


def _adam_types(**arguments: Any) -> list[DType]:
    names = ("values", "momentum", "velocity", "maximum_velocity")
    return [arguments[name].dtype for name in names if arguments[name] is not None]


@composite(dtypes=_adam_types, returns_tuple=True)
def adam(
    values: Tensor,
    gradient: Tensor,
    momentum: Tensor,
    velocity: Tensor,
    learning_rate: Operand,
    *,
    beta1: Operand = 0.9,
    beta2: Operand = 0.999,
    epsilon: Operand = 1e-8,
    beta1_power: Operand = 0.0,
    beta2_power: Operand = 0.0,
    maximum_velocity: Tensor | None = None,
) -> tuple[Tensor, ...]:
    """One Adam step. Gives the new values, momentum and velocity.

    The values move by `rate * momentum / (sqrt(velocity) + epsilon)`, where `rate` is
    `learning_rate * sqrt(1 - beta2_power) / (1 - beta1_power)`; the default powers correct nothing.
    Given `maximum_velocity`, the running maximum stands under the root and is a fourth result.
    """
    _check_decays(beta1=beta1, beta2=beta2, beta1_power=beta1_power, beta2_power=beta2_power)
    state = [momentum, velocity] + ([] if maximum_velocity is None else [maximum_velocity])
    old, g, m, v, *peak = _alike(values, gradient, *state)
    b1, b2, (_, rate) = _setting(beta1), _setting(beta2), as_tensors(old, _setting(learning_rate))
    new_state = [m * b1 + g * (1 - b1), v * b2 + g * g * (1 - b2)]
    new_state += [maximum(p, new_state[1]) for p in peak]
    unbiased = 1 - _setting(beta2_power)
    root = sqrt(unbiased) if isinstance(unbiased, Tensor) else unbiased**0.5
    rate = rate * root / (1 - _setting(beta1_power))
    new = old - new_state[0] * rate / (sqrt(new_state[-1]) + _setting(epsilon))
    pairs = zip([new, *new_state], [values, *state], strict=True)
    return tuple(narrowed(result, source.dtype) for result, source in pairs)


def _paired(
    variables: Sequence[Variable], grads: Sequence[Tensor]
) -> list[tuple[Variable, Tensor]]:
    rule = "expected a list of variables and a list with one gradient for each"
    variables, grads = as_list(variables, Variable, rule), as_list(grads, Tensor, rule)
    if len(variables) != len(grads):
        raise GraphError(rule)
    return list(zip(variables, grads, strict=True))


def sgd_updates(
    variables: Sequence[Variable], gradients: Sequence[Tensor], learning_rate: Operand
) -> list[Operation]:
    """The assigns of one `sgd` step, for a run's `updates`."""
    return [w.assign(sgd(w, g, learning_rate)) for w, g in _paired(variables, gradients)]


def adam_updates(
    variables: Sequence[Variable],
    gradients: Sequence[Tensor],
    learning_rate: Operand = 1e-3,
    *,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-8,
) -> list[Operation]:
    """The assigns of one bias-corrected `adam` step, for a run's `updates`.

    The state is new variables of the graph, in float32 for half-precision variables.
    """
    pairs = _paired(variables, gradients)
    if not pairs:
        return []
    graph = pairs[0][0].graph
    steps_taken = graph.variable(0, DType.int64, name="adam steps")
    step = steps_taken + 1
    powers = [beta ** astype(step, DType.float64) for beta in (beta1, beta2)]
    correction = sqrt(1 - powers[1]) / (1 - powers[0])
    updates = [steps_taken.assign(step)]
    for w, g in pairs:
        dtype = working_type(w.dtype)
        m, v = (graph.variable(np.zeros(w.extents, dtype.numpy)) for _ in range(2))
        rate = astype(correction, dtype) * _setting(learning_rate)
        results = adam(w, g, m, v, rate, beta1=beta1, beta2=beta2, epsilon=epsilon)
        updates += [x.assign(new) for x, new in zip((w, m, v), results, strict=True)]
    return updates
