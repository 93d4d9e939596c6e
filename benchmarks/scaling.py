"""Data-parallel training on one rank and on two, beside PyTorch's DistributedDataParallel."""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import stitchwork as sw
from benchmarks.engines import OURS
from benchmarks.hardware import THREADS, Cpu
from benchmarks.workload import Arrays
from benchmarks.workloads.resnet import LEARNING_RATE, ResNetTraining

SHAPES = (8, 224, 224, 3), (8, 64, 64, 3)
"""Of each rank's batch. With small images, moving the 47 MB of gradients weighs more."""
THREADS_PER_RANK = max(THREADS // 2, 1)
WARM_UPS, STEPS = 3, 7


class OnRanks(ResNetTraining):
    def use_in_stitchwork(
        self, variables: Sequence[sw.Variable], gradients: Sequence[sw.Tensor]
    ) -> Sequence[sw.Operation]:
        from stitchwork.distributed import average_gradients

        return super().use_in_stitchwork(variables, average_gradients(gradients))


def our_step(workload: OnRanks, feeds: Arrays, folder: str) -> Callable[[], Any]:
    step = workload.executable(feeds, "cpu")
    return lambda: step(*feeds)[0]


def torch_step(workload: OnRanks, feeds: Arrays, folder: str) -> Callable[[], Any]:
    import torch

    from examples.torch_resnet import resnet
    from stitchwork.distributed import rank, size

    torch.set_num_threads(THREADS_PER_RANK)
    torch.distributed.init_process_group("gloo", f"file://{folder}/store", None, size(), rank())
    weights = {name: torch.nn.Parameter(w) for name, w in workload.torch_weights("cpu").items()}
    module = torch.nn.Module()
    module.weights = torch.nn.ParameterList(weights.values())
    module.forward = lambda images: resnet(images.permute(workload.to_nchw), weights, training=True)
    model = torch.nn.parallel.DistributedDataParallel(module, gradient_as_bucket_view=True)
    optimizer = torch.optim.SGD(model.parameters(), LEARNING_RATE)
    images, labels = map(torch.from_numpy, feeds)

    def step() -> torch.Tensor:
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(model(images), labels, reduction="sum")
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step


STEP_MAKERS = {OURS: our_step, "torch-ddp": torch_step}


def as_rank(engine: str, shape: Sequence[int], folder: str) -> None:
    """Rank 0 leaves its steps' seconds and its last loss in the folder."""
    from stitchwork.distributed import rank

    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:THREADS_PER_RANK])
    workload = OnRanks(tuple(shape), depth=18)
    images, labels = workload.generate(np.random.default_rng(0))
    feeds = workload.normal(np.random.default_rng(rank()), images.shape), labels
    step, seconds = STEP_MAKERS[engine](workload, feeds, folder), []
    for _ in range(WARM_UPS + STEPS):
        start = time.perf_counter()
        loss = float(step())
        seconds.append(time.perf_counter() - start)
    if rank() == 0:
        Path(folder, "result").write_text(json.dumps([seconds[WARM_UPS:], loss]))


def job(engine: str, shape: Sequence[int], ranks: int) -> tuple[list[float], float]:
    mpirun = shutil.which("mpirun", path=f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    with tempfile.TemporaryDirectory() as folder:
        task = json.dumps([engine, shape, folder])
        command = [mpirun, "-n", str(ranks), sys.executable, "-m", __spec__.name, "--rank", task]
        subprocess.run(command, check=True, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"})
        return json.loads(Path(folder, "result").read_text())


def lines_for(shape: Sequence[int], turns: int) -> list[str]:
    samples: dict[tuple[str, int], list[float]] = defaultdict(list)
    for ranks in (1, 2) * turns:
        results = {engine: job(engine, shape, ranks) for engine in STEP_MAKERS}
        ours, theirs = (loss for _, loss in results.values())
        if abs(ours - theirs) > OnRanks(tuple(shape)).tolerance * abs(theirs):
            sys.exit(f"error: on {ranks} ranks our last loss is {ours}, and PyTorch's {theirs}")
        for engine, (seconds, _) in results.items():
            samples[engine, ranks] += seconds
    size, lines = "x".join(map(str, shape)), []
    for engine in STEP_MAKERS:
        one, two = (statistics.median(samples[engine, ranks]) for ranks in (1, 2))
        times = f"{one * 1e3:,.0f} ms | {two * 1e3:,.0f} ms"
        lines.append(f"| {size} | {engine} | {times} | {2 * one / two:.2f}x |")
    return lines


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks.scaling", description=__doc__)
    parser.add_argument("--turns", type=int, default=3, help="how often each job runs (default: 3)")
    parser.add_argument("--rank", type=json.loads, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.rank:
        as_rank(*options.rank)
        sys.exit()
    print("| each rank's batch | engine | step on one rank | step on two | gain in throughput |")
    print("|---|---|---|---|---|")
    for shape in SHAPES:
        print(*lines_for(shape, options.turns), sep="\n", flush=True)
    print(f"\n- {Cpu()}; {THREADS_PER_RANK} for each rank.")
