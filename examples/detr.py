"""DETR, a ResNet followed by a transformer, built from weights named as in Hugging Face's."""

import numpy as np
from numpy.typing import NDArray
from resnet import Weights, constants, feature_map

import stitchwork as sw

HEAD_WIDTH = 32
BACKBONE = "model.backbone.conv_encoder.model."


class Detr:
    def __init__(self, graph: sw.Graph, weights: Weights) -> None:
        self.graph, self.w = graph, constants(graph, weights)
        self.queries = self.w["model.query_position_embeddings.weight"]
        self.width = self.queries.shape[1]

    def __call__(self, image: sw.Tensor) -> tuple[sw.Tensor, sw.Tensor]:
        """For each query, logits whose last means "nothing", and a box within the unit square.

        The image is normalized, `[height, width, 3]`. A box is its centre's x and y, and its sides.
        """
        backbone = {name.removeprefix(BACKBONE): tensor for name, tensor in self.w.items()}
        features = feature_map(image[None], backbone, layout="nhwc")
        filters, bias = (self.w[f"model.input_projection.{part}"] for part in ("weight", "bias"))
        memory = sw.reshape(sw.conv2d(features, filters, layout="nhwc") + bias, (-1, self.width))
        places = self.graph.constant(sine_positions(*features.shape[1:3], self.width))

        for name in self.layers("model.encoder"):
            memory = self.attend(f"{name}.self_attn", memory, places, memory, places)
            memory = self.feed_forward(name, memory)
        x = sw.zeros_like(self.queries)
        for name in self.layers("model.decoder"):
            x = self.attend(f"{name}.self_attn", x, self.queries, x, self.queries)
            x = self.attend(f"{name}.encoder_attn", x, self.queries, memory, places)
            x = self.feed_forward(name, x)
        x = box = self.norm("model.decoder.layernorm", x)

        for layer, activation in enumerate((sw.relu, sw.relu, sw.sigmoid)):
            box = activation(self.linear(f"bbox_predictor.layers.{layer}", box))
        return self.linear("class_labels_classifier", x), box

    def layers(self, stack: str) -> list[str]:
        count = sum(name.startswith(stack) and name.endswith("fc1.bias") for name in self.w)
        return [f"{stack}.layers.{number}" for number in range(count)]

    def attend(
        self, name: str, x: sw.Tensor, places: sw.Tensor, seen: sw.Tensor, seen_places: sw.Tensor
    ) -> sw.Tensor:
        q, k, v = (
            sw.moveaxis(sw.reshape(self.linear(f"{name}.{part}", t), (None, -1, HEAD_WIDTH)), 0, 1)
            for part, t in [
                ("q_proj", x + places),
                ("k_proj", seen + seen_places),
                ("v_proj", seen),
            ]
        )
        attended = sw.reshape(sw.moveaxis(sw.scaled_dot_product_attention(q, k, v), 0, 1), x.shape)
        return self.norm(f"{name}_layer_norm", x + self.linear(f"{name}.out_proj", attended))

    def feed_forward(self, name: str, x: sw.Tensor) -> sw.Tensor:
        hidden = sw.relu(self.linear(f"{name}.fc1", x))
        return self.norm(f"{name}.final_layer_norm", x + self.linear(f"{name}.fc2", hidden))

    def linear(self, name: str, x: sw.Tensor) -> sw.Tensor:
        return x @ self.w[f"{name}.weight"].T + self.w[f"{name}.bias"]

    def norm(self, name: str, x: sw.Tensor) -> sw.Tensor:
        return sw.layer_norm(x, self.w[f"{name}.weight"], self.w[f"{name}.bias"])


def sine_positions(rows: int, columns: int, width: int) -> NDArray[np.float32]:
    """For each cell, sines and cosines of its row in turn, and then those of its column."""
    turns = (np.indices((rows, columns)).reshape(2, -1).T + 1) / (rows, columns)
    angles = 2 * np.pi * turns[..., None] / 10_000 ** np.linspace(0, 1, width // 4, endpoint=False)
    return np.stack([np.sin(angles), np.cos(angles)], axis=-1, dtype=np.float32).reshape(-1, width)
