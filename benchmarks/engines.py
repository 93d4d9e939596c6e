"""How each library runs a workload, at its best and in the precision that was asked for."""

import os
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import stitchwork as sw
from benchmarks.hardware import THREADS
from benchmarks.workload import Arrays, Function, Workload

OURS = "stitchwork"

Call = Callable[[], Sequence[Any]]


class Engine:
    """Making one imports its library, sets it up and opens the device."""

    version: str

    def __init__(self, device: str) -> None:
        self.device = device

    def build(self, workload: Workload, feeds: Arrays) -> Function:
        raise NotImplementedError

    def bind(self, function: Function, feeds: Arrays) -> Call:
        """The call to time, on its own copy of the feeds on the device."""
        return partial(function, *map(self.upload, feeds))

    def bind_numpy(self, function: Function, feeds: Arrays) -> Call:
        """The call to time, if it is to take NumPy arrays and give them."""
        return lambda: [np.asarray(result) for result in function(*feeds)]

    def save(self, workload: Workload, feeds: Arrays, path: str) -> list[str]:
        """Write the model. Gives the script in `starts/` that runs it, and its first arguments."""
        raise NotImplementedError

    def upload(self, values: NDArray[Any]) -> Any:
        return values.copy()

    def download(self, result: Any) -> NDArray[Any]:
        return np.asarray(result)

    def keep(self, result: Any) -> Any:
        """The result, in memory that later calls leave alone."""
        return result

    def flush(self, results: Any) -> None:
        """Return once the work for these results has at least reached the device."""


class NumPyEngine(Engine):
    """One whose own arrays are NumPy's."""

    bind_numpy = Engine.bind


class Stitchwork(Engine):
    def __init__(self, device: str) -> None:
        super().__init__(device)
        self.version = f"Stitchwork {sw.__version__}"
        sw.to_device(0, device)

    def build(self, workload: Workload, feeds: Arrays) -> sw.Executable:
        return workload.executable(feeds, self.device)

    def save(self, workload: Workload, feeds: Arrays, path: str) -> list[str]:
        self.build(workload, feeds).save(path)
        return ["from_package.py", path, self.device]

    def upload(self, values: NDArray[Any]) -> Any:
        return sw.to_device(values, self.device)


class Torch(Engine):
    def __init__(self, device: str) -> None:
        import torch

        super().__init__(device)
        self.torch, self.version = torch, f"PyTorch {torch.__version__}"
        torch.set_num_threads(THREADS)
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
        torch.backends.cudnn.benchmark = True
        torch.zeros(1, device=device)
        if device == "cuda":
            self.version += f" with cuDNN {torch.backends.cudnn.version()}"

    def bind_numpy(self, function: Function, feeds: Arrays) -> Call:
        from_numpy = self.torch.from_numpy
        return lambda: [result.numpy() for result in function(*map(from_numpy, feeds))]

    def upload(self, values: NDArray[Any]) -> Any:
        return self.torch.from_numpy(values).to(self.device, copy=True)

    def download(self, result: Any) -> NDArray[Any]:
        return result.cpu().numpy()


class TorchEager(Torch):
    def __init__(self, device: str) -> None:
        if device == "cpu":
            # Unpinned, OpenMP's threads can share a core and spin away whole time slices. This is
            # not for `torch.compile`, whose compilers would inherit the main thread's one core.
            os.environ.setdefault("OMP_PROC_BIND", "true")
        super().__init__(device)

    def build(self, workload: Workload, feeds: Arrays) -> Function:
        return workload.with_torch(self.device, lambda function: function)


class TorchCompile(Torch):
    def build(self, workload: Workload, feeds: Arrays) -> Function:
        self.torch.compiler.reset()
        compiler = partial(self.torch.compile, fullgraph=True, dynamic=False)
        return workload.with_torch(self.device, compiler)


class TorchGraph(TorchCompile):
    """`torch.compile`, replayed as a CUDA graph that copies neither feeds nor results."""

    def bind(self, function: Function, feeds: Arrays) -> Call:
        cuda, call = self.torch.cuda, super().bind(function, feeds)
        graph, stream = cuda.CUDAGraph(), cuda.Stream()
        cuda.synchronize()
        with cuda.stream(stream):
            for _ in range(3):  # Compiling and tuning cannot be captured.
                call()
        with cuda.graph(graph, stream=stream):
            results = call()

        # The graph holds only addresses, so the replay keeps the feeds and the weights alive.
        return partial(self._replay, graph, results, call)

    @staticmethod
    def _replay(graph: Any, results: Sequence[Any], captured: Call) -> Sequence[Any]:
        graph.replay()
        return results


class Jax(Engine):
    def __init__(self, device: str) -> None:
        os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # The other engines need memory too.
        import jax

        super().__init__(device)
        self.jax, self.version = jax, f"JAX {jax.__version__}"
        jax.config.update("jax_platforms", device)
        jax.config.update("jax_default_matmul_precision", "highest")
        jax.config.update("jax_cpu_enable_async_dispatch", False)
        jax.devices()

    def build(self, workload: Workload, feeds: Arrays) -> Function:
        return self.jax.jit(lambda *inputs: workload.with_jax(*inputs))

    def upload(self, values: NDArray[Any]) -> Any:
        return self.jax.device_put(values)

    def flush(self, results: Any) -> None:
        self.jax.block_until_ready(results)


class NumPy(NumPyEngine):
    version = f"NumPy {np.__version__}"

    def build(self, workload: Workload, feeds: Arrays) -> Function:
        return workload.with_numpy


class OnnxRuntime(NumPyEngine):
    def __init__(self, device: str) -> None:
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import onnxruntime

        super().__init__(device)
        self.runtime, self.version = onnxruntime, f"ONNX Runtime {onnxruntime.__version__}"
        onnxruntime.disable_telemetry_events()

    def build(self, workload: Workload, feeds: Arrays) -> Function:
        options = self.runtime.SessionOptions()
        options.intra_op_num_threads = THREADS
        model = workload.with_onnx(*feeds)
        session = self.runtime.InferenceSession(model, options, ["CPUExecutionProvider"])
        names = [x.name for x in session.get_inputs()]
        return lambda *inputs: session.run(None, dict(zip(names, inputs, strict=True)))

    def save(self, workload: Workload, feeds: Arrays, path: str) -> list[str]:
        Path(path).write_bytes(workload.with_onnx(*feeds))
        return ["from_onnx.py", path, str(THREADS)]


class OpenVino(NumPyEngine):
    def __init__(self, device: str) -> None:
        # Importing the model converter sends telemetry, and the runtime does without it.
        sys.modules["openvino.tools.ovc"] = sys.modules["openvino_telemetry"] = None
        import openvino

        super().__init__(device)
        self.core, self.version = openvino.Core(), f"OpenVINO {openvino.__version__.split('-')[0]}"

    def build(self, workload: Workload, feeds: Arrays) -> Function:
        settings = {
            "PERFORMANCE_HINT": "LATENCY",
            "INFERENCE_PRECISION_HINT": "f32",
            "INFERENCE_NUM_THREADS": THREADS,
            "ENABLE_HYPER_THREADING": True,  # Or it may use fewer threads than it was given.
        }
        model = self.core.read_model(workload.with_onnx(*feeds))
        request = self.core.compile_model(model, "CPU", settings).create_infer_request()
        infer = partial(request.infer, share_inputs=True, share_outputs=True)
        return lambda *inputs: infer(inputs).to_tuple()

    def keep(self, result: Any) -> Any:
        return result.copy()


ENGINES: dict[str, type[Engine]] = {
    OURS: Stitchwork,
    "torch": TorchEager,
    "torch-compile": TorchCompile,
    "torch-graph": TorchGraph,
    "jax": Jax,
    "numpy": NumPy,
    "onnxruntime": OnnxRuntime,
    "openvino": OpenVino,
}
