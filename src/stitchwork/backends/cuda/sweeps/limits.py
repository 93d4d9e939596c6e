"""Asks a GPU how much of a sweep it can hold."""

from __future__ import annotations

import functools
from typing import Any

from cuda.bindings import driver as cuda

from stitchwork.backends.cuda.resources import Resources
from stitchwork.backends.cuda.sweeps.choice import Limits

_PROBE = 'extern "C" __global__ void probe() {}'
_LARGEST_CLUSTER = 16


@functools.cache
def limits_of(resources: Resources) -> Limits:
    gpu = resources.gpu
    shared_bytes, clusters = gpu.attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"), {}
    if gpu.attribute("CLUSTER_LAUNCH"):
        # A cluster lies within one group of multiprocessors, and their sizes vary between chips.
        module = resources.modules([_PROBE])[_PROBE]
        with gpu.lock, gpu.context:
            probe = module.allow("probe", shared_bytes, large_clusters=True)
            sizes = range(2, _LARGEST_CLUSTER + 1)
            clusters = {size: _clusters_at_once(probe, size, shared_bytes) for size in sizes}
    return Limits(gpu.processors, shared_bytes, clusters)


def _clusters_at_once(function: Any, size: int, shared_bytes: int) -> int:
    shape = cuda.CUlaunchAttribute()
    shape.id = cuda.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
    shape.value.clusterDim.x, shape.value.clusterDim.y, shape.value.clusterDim.z = size, 1, 1
    launch = cuda.CUlaunchConfig()
    launch.gridDimX, launch.gridDimY, launch.gridDimZ = size, 1, 1
    launch.blockDimX, launch.blockDimY, launch.blockDimZ = 32, 1, 1
    launch.sharedMemBytes, launch.attrs, launch.numAttrs = shared_bytes, [shape], 1
    is_refused, count = cuda.cuOccupancyMaxActiveClusters(function, launch)
    return 0 if is_refused else int(count)
