"""ResNet in Stitchwork, built from weights named as in timm and torchvision."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import DTypeLike, NDArray

import stitchwork as sw

Weights = dict[str, NDArray[np.floating]]

BLOCKS_PER_STAGE = {18: (2, 2, 2, 2), 50: (3, 4, 6, 3)}


def feature_map(
    images: sw.Tensor,
    weights: Mapping[str, sw.Tensor],
    *,
    layout: str = "nchw",
    training: bool = False,
) -> sw.Tensor:
    """The last stage's output. The weights' names set the depth."""
    channels = layout.index("c")

    def conv_norm(x: sw.Tensor, conv: str, norm: str, stride: int = 1) -> sw.Tensor:
        filters = weights[f"{conv}.weight"]
        x = sw.conv2d(x, filters, stride=stride, padding=filters.shape[-1] // 2, layout=layout)
        gamma, beta = weights[f"{norm}.weight"], weights[f"{norm}.bias"]
        if training:
            return sw.batch_norm_training(x, gamma, beta, axis=channels)[0]
        mean, variance = weights[f"{norm}.running_mean"], weights[f"{norm}.running_var"]
        return sw.batch_norm(x, mean, variance, gamma, beta, axis=channels)

    def block(x: sw.Tensor, name: str, stride: int) -> sw.Tensor:
        is_bottleneck = f"{name}.conv3.weight" in weights
        strides = (1, stride, 1) if is_bottleneck else (stride, 1)
        y = x
        for k, step in enumerate(strides, 1):
            y = conv_norm(y if k == 1 else sw.relu(y), f"{name}.conv{k}", f"{name}.bn{k}", step)
        if f"{name}.downsample.0.weight" in weights:
            x = conv_norm(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
        return sw.relu(x + y)

    x = sw.relu(conv_norm(images, "conv1", "bn1", stride=2))
    x = sw.max_pool2d(x, 3, stride=2, padding=1, layout=layout)
    for stage in 1, 2, 3, 4:
        index = 0
        while f"layer{stage}.{index}.conv1.weight" in weights:
            x = block(x, f"layer{stage}.{index}", stride=2 if stage > 1 and index == 0 else 1)
            index += 1
    return x


def resnet(
    images: sw.Tensor,
    weights: Mapping[str, sw.Tensor],
    *,
    layout: str = "nchw",
    training: bool = False,
) -> sw.Tensor:
    """The logits. Training uses the batch's own statistics."""
    x = feature_map(images, weights, layout=layout, training=training)
    features = sw.mean(x, axis=(layout.index("h"), layout.index("w")))
    return features @ weights["fc.weight"].T + weights["fc.bias"]


def constants(graph: sw.Graph, weights: Weights) -> dict[str, sw.Tensor]:
    return {name: graph.constant(values, name=name) for name, values in weights.items()}


def with_dtype(weights: Weights, dtype: DTypeLike) -> Weights:
    """The weights for images of another type. Those of batch norm stay at least float32."""
    wide = np.promote_types(dtype, np.float32)
    return {
        name: values.astype(dtype if values.ndim > 1 or name == "fc.bias" else wide, copy=False)
        for name, values in weights.items()
    }


def random_weights(depth: int, rng: np.random.Generator) -> Weights:
    """Weights for ResNet-18 or ResNet-50, scaled so that activations stay near 1 throughout."""
    weights: Weights = {}

    def normal(deviation: float, *shape: int) -> NDArray[np.float32]:
        return deviation * rng.standard_normal(shape, dtype=np.float32)

    def conv_norm(conv: str, norm: str, inputs: int, outputs: int, size: int, gain: float) -> None:
        fan_in = inputs * size * size
        weights[f"{conv}.weight"] = normal((2 / fan_in) ** 0.5, outputs, inputs, size, size)
        weights[f"{norm}.weight"] = gain * (1 + normal(0.1, outputs))
        weights[f"{norm}.bias"] = normal(0.1, outputs)
        weights[f"{norm}.running_mean"] = normal(0.1, outputs)
        weights[f"{norm}.running_var"] = np.exp(normal(0.1, outputs))

    conv_norm("conv1", "bn1", 3, 64, size=7, gain=0.5)
    channels = 64
    for stage, blocks in enumerate(BLOCKS_PER_STAGE[depth], 1):
        width = 32 << stage
        layers = [(width, 1), (width, 3), (4 * width, 1)] if depth >= 50 else [(width, 3)] * 2
        for index in range(blocks):
            name, shortcut = f"layer{stage}.{index}", channels
            for k, (outputs, size) in enumerate(layers, 1):
                gain = 0.25 if k == len(layers) else 1  # Or each residual sum doubles the variance.
                conv_norm(f"{name}.conv{k}", f"{name}.bn{k}", channels, outputs, size, gain)
                channels = outputs
            if shortcut != channels:
                conv_norm(
                    f"{name}.downsample.0", f"{name}.downsample.1", shortcut, channels, 1, 0.8
                )
    weights["fc.weight"] = normal(channels**-0.5, 1000, channels)
    weights["fc.bias"] = normal(0.1, 1000)
    return weights
