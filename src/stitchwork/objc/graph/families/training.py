"""Normalization, the loss, gradients and optimizers."""

from __future__ import annotations

from typing import Any

import stitchwork as sw
from stitchwork.objc.graph.families.reductions import distinct
from stitchwork.objc.graph.operands import gradient_of
from stitchwork.objc.graph.recording import op

_STATISTICS = "WithIncomingGradientTensor:sourceTensor:meanTensor:varianceTensor:"
_ADAM_STATE = "valuesTensor:momentumTensor:velocityTensor:maximumVelocityTensor:gradientTensor:"


@op("normalizationWithTensor:meanTensor:varianceTensor:gammaTensor:betaTensor:epsilon:")
def normalize(*arguments: Any) -> sw.Tensor:
    return sw.normalize(*arguments[:-1], epsilon=arguments[-1])


@op(
    f"normalizationGradient{_STATISTICS}gammaTensor:gammaGradientTensor:betaGradientTensor:"
    "reductionAxes:epsilon:"
)
def normalize_gradient(g: sw.Tensor, x: sw.Tensor, *arguments: Any) -> sw.Tensor:
    mean, variance, gamma, for_gamma, for_beta, axes, epsilon = arguments
    known = {"gamma_gradient": for_gamma, "beta_gradient": for_beta}
    return sw.normalize_gradients(
        g, x, mean, variance, gamma, axis=distinct(x, axes), epsilon=epsilon, **known
    )[0]


@op(f"normalizationGammaGradient{_STATISTICS}reductionAxes:epsilon:")
def gamma_gradient(
    g: Any, x: Any, mean: Any, variance: Any, axes: Any, epsilon: float
) -> sw.Tensor:
    return sw.normalize_gradients(g, x, mean, variance, axis=distinct(x, axes), epsilon=epsilon)[1]


@op("normalizationBetaGradientWithIncomingGradientTensor:sourceTensor:reductionAxes:")
def beta_gradient(g: sw.Tensor, x: sw.Tensor, axes: Any) -> sw.Tensor:
    return sw.sum(g, axis=distinct(g, axes), keepdims=True)


@op("softMaxCrossEntropyWithSourceTensor:labelsTensor:axis:reductionType:")
def cross_entropy(logits: sw.Tensor, labels: sw.Tensor, axis: int, reduction: Any) -> sw.Tensor:
    return sw.softmax_cross_entropy(logits, labels, axis=axis, reduction=reduction, keepdims=True)


@op(
    "softMaxCrossEntropyGradientWithIncomingGradientTensor:sourceTensor:labelsTensor:axis:"
    "reductionType:"
)
def cross_entropy_gradient(g: sw.Tensor, *arguments: Any) -> Any:
    return g * gradient_of(cross_entropy)(sw.ones_like(cross_entropy(*arguments)), *arguments)


@op("gradientForPrimaryTensor:withTensors:")
def gradients(y: sw.Tensor, xs: Any) -> dict[sw.Tensor, sw.Tensor]:
    return dict(zip(xs, sw.gradients(y, xs), strict=True))


@op("stochasticGradientDescentWithLearningRateTensor:valuesTensor:gradientTensor:")
def sgd(rate: sw.Tensor, values: sw.Tensor, gradient: sw.Tensor) -> sw.Tensor:
    return sw.sgd(values, gradient, _setting(rate, values))


@op("applyStochasticGradientDescentWithLearningRateTensor:variable:gradientTensor:")
def apply_sgd(rate: sw.Tensor, variable: sw.Variable, gradient: sw.Tensor) -> sw.Operation:
    return variable.assign(sgd(rate, variable, gradient))


@op(
    f"adamWithCurrentLearningRateTensor:beta1Tensor:beta2Tensor:epsilonTensor:{_ADAM_STATE}",
    "adamWithLearningRateTensor:beta1Tensor:beta2Tensor:epsilonTensor:beta1PowerTensor:"
    f"beta2PowerTensor:{_ADAM_STATE}",
)
def adam(*arguments: Any) -> Any:
    *settings, values, momentum, velocity, peak, gradient = arguments
    names = "learning_rate", "beta1", "beta2", "epsilon", "beta1_power", "beta2_power"
    options = {name: _setting(x, values) for name, x in zip(names, settings, strict=False)}
    return sw.adam(values, gradient, momentum, velocity, maximum_velocity=peak, **options)


def _setting(x: sw.Tensor, values: sw.Tensor) -> sw.Tensor:
    """One of shape [1] must not give a scalar an axis."""
    return sw.reshape(x, ()) if values.ndim == 0 else x
