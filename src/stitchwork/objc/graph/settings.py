"""The descriptors of compiling, running and saving."""

from __future__ import annotations

from typing import Any

import stitchwork as sw
from stitchwork.objc.bridge.objects import expect, expect_unsigned
from stitchwork.objc.graph.tensors import MPSGraphObject

SYNCHRONIZE_RESULTS, _VERBOSE = 1, 2


class MPSGraphCompilationDescriptor(MPSGraphObject):
    """The compiler's options."""

    _properties = {
        "optimizationLevel": 1,
        "optimizationProfile": sw.OptimizationProfile.PERFORMANCE.value,
        "reducedPrecisionFastMath": sw.FastMath.NONE.value,
        "callables": None,
        "waitForCompilationCompletion": False,
        "compilationCompletionHandler": None,
    }
    _metal_only = dict.fromkeys(
        ["dispatchQueue", "setDispatchQueue_"],
        "there is no Grand Central Dispatch; the handler is called on the compiler's thread",
    )

    def disableTypeInference(self) -> None:
        """Extents that change are always left to the run, so nothing need be done."""

    def convertLayoutToNHWC(self) -> None:
        """Convolutions always run channels-last, so nothing need be done."""


def given_or_default(descriptor: Any, kind: type[MPSGraphObject]) -> Any:
    return kind.new() if descriptor is None else expect(descriptor, kind, "the descriptor")


def is_verbose(graph_options: int) -> bool:
    return bool(expect_unsigned(graph_options, "the options") & _VERBOSE)


def compile_options(descriptor: Any, graph_options: int) -> dict[str, Any]:
    """Keywords for `sw.compile`."""
    from stitchwork.objc.graph.executable import MPSGraphExecutable  # It is compiled with these.

    descriptor = given_or_default(descriptor, MPSGraphCompilationDescriptor)
    callables = expect(descriptor.callables() or {}, dict, "the callables")
    return {
        "optimization_level": descriptor.optimizationLevel(),
        "profile": descriptor.optimizationProfile(),
        "fast_math": descriptor.reducedPrecisionFastMath(),
        "verbose": is_verbose(graph_options),
        "callables": {
            name: expect(callee, MPSGraphExecutable, "a callable")._entries[0]
            for name, callee in callables.items()
        },
    }


def options_key(options: dict[str, Any]) -> tuple[Any, ...]:
    return tuple(tuple(x.items()) if isinstance(x, dict) else x for x in options.values())


class _Execution(MPSGraphObject):
    _properties = {"scheduledHandler": None, "completionHandler": None, "waitUntilCompleted": False}
    _metal_only = dict.fromkeys(
        ["waitForEvent_value_", "signalEvent_atExecutionEvent_value_"],
        "there are no Metal shared events; order work by one queue, or with handlers",
    )


class MPSGraphExecutionDescriptor(_Execution):
    """For a graph's run. Handlers get a dictionary of results, and an error or nil."""

    _properties = {"compilationDescriptor": None}


class MPSGraphExecutableExecutionDescriptor(_Execution):
    """For an executable's run. Handlers get an array of results, and an error or nil."""


class MPSGraphExecutableSerializationDescriptor(MPSGraphObject):
    """For saving an executable."""

    _properties = {"append": False, "deploymentPlatform": 0, "minimumDeploymentTarget": None}
