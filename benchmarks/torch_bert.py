"""BERT in PyTorch, with seeded random weights, and its export to ONNX."""

import io
import math
import warnings

import torch
from torch import Tensor, nn
from torch.nn import functional

POSITIONS = 512
EPSILON = 1e-12
INPUTS = ("input_ids", "attention_mask", "token_type_ids")


class Layer(nn.Module):
    def __init__(self, width: int, heads: int, fused_attention: bool) -> None:
        super().__init__()
        self.heads, self.features, self.fused_attention = heads, width // heads, fused_attention
        self.query, self.key, self.value, self.merge = (nn.Linear(width, width) for _ in range(4))
        self.widen, self.narrow = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
        self.first_norm, self.second_norm = (nn.LayerNorm(width, EPSILON) for _ in range(2))

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        query, key, value = (
            project(x).view(*x.shape[:2], self.heads, self.features).transpose(1, 2)
            for project in (self.query, self.key, self.value)
        )
        if self.fused_attention:
            y = functional.scaled_dot_product_attention(query, key, value, mask)
        else:
            scores = query @ key.transpose(2, 3) / math.sqrt(self.features)
            y = torch.softmax(scores + mask, -1) @ value
        x = self.first_norm(x + self.merge(y.transpose(1, 2).flatten(2)))
        return self.second_norm(x + self.narrow(functional.gelu(self.widen(x))))


class Bert(nn.Module):
    """The encoder, for inference. BERT-base is `Bert(12, 768)`, and MiniLM-L6 `Bert(6, 384)`."""

    def __init__(
        self,
        layers: int,
        width: int,
        heads: int = 12,
        *,
        vocabulary: int = 30522,
        fused_attention: bool = True,
    ) -> None:
        super().__init__()
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            self.words, self.positions, self.segments = (
                nn.Embedding(count, width) for count in (vocabulary, POSITIONS, 2)
            )
            self.norm = nn.LayerNorm(width, EPSILON)
            self.layers = nn.ModuleList(Layer(width, heads, fused_attention) for _ in range(layers))
            self.requires_grad_(False).eval()
            # As they start, all ones and zeros, a compiler could leave them out.
            for norm in (m for m in self.modules() if isinstance(m, nn.LayerNorm)):
                norm.weight.normal_(1, 0.1)
                norm.bias.normal_(0, 0.1)

    def forward(self, input_ids: Tensor, attention_mask: Tensor, token_type_ids: Tensor) -> Tensor:
        """From three int64 tensors `[batch, length]` to the last hidden state."""
        x = self.words(input_ids) + self.segments(token_type_ids)
        x = self.norm(x + self.positions.weight[: input_ids.shape[1]])
        mask = (1 - attention_mask[:, None, None].to(x.dtype)) * torch.finfo(x.dtype).min
        for layer in self.layers:
            x = layer(x, mask)
        return x

    def to_onnx(self, opset: int = 17) -> bytes:
        """For any batch and length. Below opset 14, attention cannot be the fused kind."""
        file, example = io.BytesIO(), tuple(torch.ones(2, 8, dtype=torch.int64) for _ in INPUTS)
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(
                self,
                example,
                file,
                input_names=list(INPUTS),
                dynamic_axes={name: {0: "batch", 1: "length"} for name in INPUTS},
                opset_version=opset,
                dynamo=False,
            )
        return file.getvalue()
