"""Puts assigned values into their variables: in place where that is safe, else by a last copy."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from stitchwork.compiler.backend import Call, HostOp, Step, kernel_of
from stitchwork.loops.buffers import Buffer
from stitchwork.loops.expr import walk
from stitchwork.loops.indexing import axes_among, counter
from stitchwork.loops.integers import same
from stitchwork.loops.kernel import Kernel, Store
from stitchwork.loops.scalars import Load, load


def write_back(steps: Sequence[Step], variables: Mapping[Buffer, Buffer]) -> list[Step]:
    """`variables` gives, for the buffer of each new value, that of its variable."""
    writer = {buffer: k for k, step in enumerate(steps) for buffer in step.writes}
    last_reader = {buffer: k for k, step in enumerate(steps) for buffer in step.reads}
    # Only a host step can fail, and a run that fails must leave the variables alone.
    last_fallible = max((k for k, step in enumerate(steps) if is_host_step(step)), default=-1)

    in_place = {
        new: old
        for new, old in variables.items()
        if last_fallible < writer[new] >= last_reader.get(old, 0)
        and _may_overwrite(steps[writer[new]], new, old)
    }
    copies = [_copy(new, old) for new, old in variables.items() if new not in in_place]
    return [*(_renamed(step, in_place) for step in steps), *copies]


def is_host_step(step: Step) -> bool:
    return isinstance(step, Call) and isinstance(step.op, HostOp)


def _may_overwrite(step: Step, new: Buffer, old: Buffer) -> bool:
    """Whether the step reads each element of `old` only where it is about to write it."""
    if isinstance(step, Call) and any(operand.buffer is old for operand in step.operands):
        return False
    kernel = kernel_of(step)
    loads = [load for load in kernel.loads if load.buffer is old]
    in_stages = set(walk(root for stage in kernel.stages for root in stage.roots))
    stores = [store for store in kernel.stores if store.buffer is new]
    return all(
        load not in in_stages and not store.is_inner and same(load.offset, store.offset)
        for load in loads
        for store in stores
    )


def _renamed(step: Step, names: Mapping[Buffer, Buffer]) -> Step:
    if names.keys().isdisjoint(step.reads + step.writes):
        return step
    kernel = kernel_of(step)
    # More than one round, since a load's index may hold another load.
    while loads := [load for load in kernel.loads if load.buffer in names]:
        kernel = kernel.substitute({x: Load(names[x.buffer], x.offset, x.mask) for x in loads})
    stores = (replace(s, buffer=names.get(s.buffer, s.buffer)) for s in kernel.stores)
    kernel = replace(kernel, stores=tuple(stores))
    if isinstance(step, Kernel):
        return kernel
    operands = (replace(x, buffer=names.get(x.buffer, x.buffer)) for x in step.operands)
    return replace(step, operands=tuple(operands), epilogue=kernel)


def _copy(source: Buffer, target: Buffer) -> Kernel:
    point = counter("p", source.size)
    return Kernel(axes_among([point]), (), (Store(target, point, load(source, point)),))
