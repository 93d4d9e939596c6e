"""Two published ONNX models, with their own weights: a Piper voice and Silero's voice detector."""

from importlib.metadata import distribution
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import stitchwork as sw
from benchmarks.workload import Arrays, Row, Workload


class PublishedModel(Workload):
    """Every engine runs the file as it is."""

    is_numpy_in_and_out = True

    def path(self) -> Path:
        raise NotImplementedError

    def executable(self, feeds: Arrays, device: str) -> sw.Executable:
        return sw.from_onnx(self.path()).compile(device)

    def with_onnx(self, *feeds: NDArray[Any]) -> bytes:
        return self.path().read_bytes()


class Piper(PublishedModel):
    """From phonemes to sound, whose length depends on them. Scales of 0 take the noise out."""

    def __str__(self) -> str:
        return f"{self.shape[1]} phonemes"

    def path(self) -> Path:
        from huggingface_hub import hf_hub_download

        file = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
        return Path(hf_hub_download("rhasspy/piper-voices", file))

    def generate(self, rng: np.random.Generator) -> Arrays:
        return rng.integers(1, 100, self.shape), np.int64(self.shape[1:]), np.float32([0, 1, 0])


class Silero(PublishedModel):
    """One chunk of each stream, at 16 kHz."""

    def path(self) -> Path:
        return Path(distribution("silero-vad").locate_file("silero_vad/data/silero_vad.onnx"))

    def generate(self, rng: np.random.Generator) -> Arrays:
        sound, state = self.normal(rng, self.shape), self.normal(rng, (2, self.shape[0], 128))
        return sound / 10, state / 4, np.array(16000)


PEERS = ("onnxruntime", "openvino")

CPU = [
    Row("piper", Piper((1, 100)), 1, PEERS),
    Row("silero", Silero((1, 576)), 1, PEERS),
    Row("silero-odd", Silero((7, 576)), 1, PEERS),
]
