"""ResNet in plain PyTorch, to check and to time Stitchwork's against."""

from collections.abc import Mapping

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional


def resnet(
    images: torch.Tensor, weights: Mapping[str, torch.Tensor], training: bool = False
) -> torch.Tensor:
    """The logits of NCHW images. Training uses the batch's own statistics."""

    def conv_norm(x: torch.Tensor, conv: str, norm: str, stride: int = 1) -> torch.Tensor:
        filters = weights[f"{conv}.weight"]
        x = functional.conv2d(x, filters, stride=stride, padding=filters.shape[-1] // 2)
        mean = None if training else weights[f"{norm}.running_mean"]
        variance = None if training else weights[f"{norm}.running_var"]
        gamma, beta = weights[f"{norm}.weight"], weights[f"{norm}.bias"]
        return functional.batch_norm(x, mean, variance, gamma, beta, training)

    def block(x: torch.Tensor, name: str, stride: int) -> torch.Tensor:
        if f"{name}.conv3.weight" in weights:
            y = conv_norm(x, f"{name}.conv1", f"{name}.bn1").relu_()
            y = conv_norm(y, f"{name}.conv2", f"{name}.bn2", stride).relu_()
            y = conv_norm(y, f"{name}.conv3", f"{name}.bn3")
        else:
            y = conv_norm(x, f"{name}.conv1", f"{name}.bn1", stride).relu_()
            y = conv_norm(y, f"{name}.conv2", f"{name}.bn2")
        if f"{name}.downsample.0.weight" in weights:
            x = conv_norm(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
        return y.add_(x).relu_()

    x = conv_norm(images, "conv1", "bn1", stride=2).relu_()
    x = functional.max_pool2d(x, 3, stride=2, padding=1)
    for stage in 1, 2, 3, 4:
        index = 0
        while f"layer{stage}.{index}.conv1.weight" in weights:
            x = block(x, f"layer{stage}.{index}", stride=2 if stage > 1 and index == 0 else 1)
            index += 1
    return functional.linear(x.mean((2, 3)), weights["fc.weight"], weights["fc.bias"])


def float64_logits(
    images: NDArray[np.floating], weights: Mapping[str, NDArray[np.floating]]
) -> NDArray[np.float64]:
    tensors = {name: torch.tensor(values, dtype=torch.float64) for name, values in weights.items()}
    return resnet(torch.tensor(images, dtype=torch.float64), tensors).numpy()
