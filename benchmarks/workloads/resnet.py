"""The examples' ResNets, with seeded random weights."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

import stitchwork as sw
from benchmarks.workload import Arrays, Compiler, Function, Workload
from examples.resnet import constants, random_weights, resnet, with_dtype

FLOPS_PER_PIXEL = {18: 3.63e9 / 224**2, 50: 8.18e9 / 224**2}
LEARNING_RATE = 1e-4


@dataclass
class ResNet(Workload):
    """Inference, with constant weights. The shape is that of the images, in `layout`."""

    depth: int = 50
    layout: str = "nhwc"

    @property
    def flops(self) -> float:
        return FLOPS_PER_PIXEL[self.depth] * float(np.prod(self.shape)) / 3

    def generate(self, rng: np.random.Generator) -> Arrays:
        self.weights = with_dtype(random_weights(self.depth, rng), self.dtype)
        return super().generate(rng)

    def with_stitchwork(self, images: sw.Tensor) -> Sequence[sw.Tensor]:
        return [resnet(images, constants(images.graph, self.weights), layout=self.layout)]

    def with_torch(self, device: str, compiler: Compiler) -> Function:
        from examples import torch_resnet

        weights, order = self.torch_weights(device), self.to_nchw
        return compiler(lambda images: [torch_resnet.resnet(images.permute(order), weights)])

    @property
    def to_nchw(self) -> tuple[int, ...]:
        return tuple(map(self.layout.index, "nchw"))

    def torch_weights(self, device: str) -> dict[str, Any]:
        """With channels-last filters, which make PyTorch's activations channels-last too."""
        import torch

        weights = {name: torch.from_numpy(w).to(device) for name, w in self.weights.items()}
        filters = {name: w for name, w in weights.items() if w.ndim == 4}
        return weights | {k: w.to(memory_format=torch.channels_last) for k, w in filters.items()}


class ResNetGradients(ResNet):
    """The loss and every parameter's gradient. Both sides keep filters channels-last."""

    @property
    def tolerance(self) -> float:
        # Rounding turns some ReLUs on or off, and each of those changes a gradient outright.
        return 0.25 if self.dtype == "float16" else 2e-2

    @property
    def flops(self) -> float:
        return 3 * super().flops

    def generate(self, rng: np.random.Generator) -> Arrays:
        (images,) = super().generate(rng)
        self.weights = {name: w for name, w in self.weights.items() if "running" not in name}
        return images, np.eye(1000, dtype=np.float32)[rng.integers(1000, size=len(images))]

    def with_stitchwork(self, *feeds: sw.Tensor) -> Sequence[sw.Tensor | sw.Operation]:
        images, labels = feeds
        variables, weights = [], {}
        for name, w in self.weights.items():
            variable = images.graph.variable(np.moveaxis(w, 1, -1) if w.ndim == 4 else w)
            weights[name] = sw.moveaxis(variable, -1, 1) if w.ndim == 4 else variable
            variables.append(variable)
        logits = resnet(images, weights, layout=self.layout, training=True)
        # A sum, because the gradients of a mean would underflow in float16.
        loss = sw.softmax_cross_entropy(sw.astype(logits, sw.float32), labels, reduction="sum")
        return loss, *self.use_in_stitchwork(variables, sw.gradients(loss, variables))

    def with_torch(self, device: str, compiler: Compiler) -> Function:
        import torch
        from torch.nn.functional import cross_entropy

        from examples import torch_resnet

        weights, order = self.torch_weights(device), self.to_nchw
        parameters = [w.requires_grad_() for w in weights.values()]

        @compiler
        def forward(images: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
            logits = torch_resnet.resnet(images.permute(order), weights, training=True)
            return cross_entropy(logits.float(), labels, reduction="sum")

        def step(*feeds: torch.Tensor) -> Sequence[torch.Tensor]:
            loss = forward(*feeds)
            gradients = torch.autograd.grad(loss, parameters)
            return loss.detach(), *self.use_in_torch(parameters, gradients)

        return step

    def use_in_stitchwork(
        self, variables: Sequence[sw.Variable], gradients: Sequence[sw.Tensor]
    ) -> Sequence[sw.Tensor | sw.Operation]:
        return gradients

    def use_in_torch(self, parameters: Sequence[Any], gradients: Sequence[Any]) -> Sequence[Any]:
        return [g.movedim(1, -1) if g.ndim == 4 else g for g in gradients]


class ResNetTraining(ResNetGradients):
    """A step of gradient descent. The loss that is checked follows earlier steps' updates."""

    @property
    def tolerance(self) -> float:
        return 1e-3

    def use_in_stitchwork(
        self, variables: Sequence[sw.Variable], gradients: Sequence[sw.Tensor]
    ) -> Sequence[sw.Operation]:
        return sw.sgd_updates(variables, gradients, LEARNING_RATE)

    def use_in_torch(self, parameters: Sequence[Any], gradients: Sequence[Any]) -> Sequence[Any]:
        for w, g in zip(parameters, gradients, strict=True):
            w.detach().sub_(g, alpha=LEARNING_RATE)
        return []
