"""Changes to a kernel's loops that keep its results. Back ends choose among them."""

from __future__ import annotations

from dataclasses import replace
from itertools import product

from stitchwork.loops.buffers import Buffer
from stitchwork.loops.expr import substitute
from stitchwork.loops.indexing import axes_among, counter, ravel
from stitchwork.loops.integers import (
    Axis,
    Int,
    Quotient,
    Remainder,
    as_extent,
    ceil_divide,
    exact_quotient,
    hint,
    minimum,
)
from stitchwork.loops.kernel import Kernel, Store
from stitchwork.loops.scalars import Reduce, Scalar, load


def unflatten(kernel: Kernel) -> Kernel:
    """Split axes until no index divides one: the fewest loops in which the offsets are linear."""
    while True:
        cuts = [
            (node.left, node.right)
            for node in kernel.nodes
            if isinstance(node, Quotient | Remainder)
            and isinstance(node.left, Axis)
            and exact_quotient(node.left.extent, node.right) is not None
        ]
        if not cuts:
            return kernel
        kernel = split_axis(kernel, *min(cuts, key=lambda cut: hint(cut[1])))


def split_axis(kernel: Kernel, axis: Axis, low_extent: Int) -> Kernel:
    """Two nested axes in place of one, whose extent `low_extent` divides."""
    high = counter(axis.name + "h", axis.extent // low_extent, axis.is_inner)
    low = counter(axis.name + "l", low_extent, axis.is_inner)

    def spliced(axes: tuple[Axis, ...]) -> tuple[Axis, ...]:
        return axes_among([new for old in axes for new in ((high, low) if old is axis else (old,))])

    kernel = kernel.substitute({axis: high * low_extent + low})
    return replace(kernel, axes=spliced(kernel.axes), inner=spliced(kernel.inner))


def unroll(kernel: Kernel) -> Kernel:
    """Write out the inner axes, whose extents are plain ints."""
    ranges = [range(hint(axis.extent)) for axis in kernel.inner]
    points = [dict(zip(kernel.inner, point, strict=True)) for point in product(*ranges)]
    while kernel.stages and kernel.stages[0].reductions:
        results: dict[Scalar, Scalar] = {}
        for reduction in kernel.stages[0].reductions:
            state = reduction.identity
            for point in points:
                state = reduction.reducer.step(state, tuple(substitute(reduction.operands, point)))
            results.update(zip(reduction.parts, state, strict=True))
        kernel = kernel.substitute(results)
    stores = [
        Store(store.buffer, *substitute([store.offset, store.value], point))
        for store in kernel.stores
        for point in (points if store.is_inner else [{}])
    ]
    return Kernel(kernel.axes, (), tuple(stores), ops=kernel.ops)


def split_reduction(
    kernel: Kernel, axis: Axis, length: Int, *, by_point: bool = False
) -> tuple[Kernel, Kernel]:
    """Cut a one-stage kernel along an inner axis, into pieces of at most `length` steps.

    The first kernel reduces the pieces in parallel; its first axis counts them. The second merges
    their states and makes the outer stores. `by_point` lays each point's states side by side.
    """
    (stage,) = kernel.stages
    length = as_extent(length)
    count = as_extent(ceil_divide(axis.extent, length))
    piece, step = Axis(axis.name + "p", count, False), Axis(axis.name + "s", length, True)
    each_piece = Axis(axis.name + "m", count, True)
    point = ravel(kernel.axes, [a.extent for a in kernel.axes])

    def place(number: Axis) -> Int:
        return point * count + number if by_point else number * kernel.parallel_size + point

    partial_stores: list[Store] = []
    merged: dict[Scalar, Scalar] = {}
    for reduction in stage.reductions:
        buffers = [Buffer(part.dtype, count * kernel.parallel_size) for part in reduction.parts]
        for buffer, part in zip(buffers, reduction.parts, strict=True):
            partial_stores.append(Store(buffer, place(piece), part))
        states = [load(buffer, place(each_piece)) for buffer in buffers]
        whole = Reduce(reduction.reducer.of_states, *states)
        merged.update(zip(reduction.parts, whole.parts, strict=True))

    is_even = exact_quotient(axis.extent, length) is not None
    first = Kernel(
        (piece, *kernel.axes),
        tuple(step if a is axis else a for a in kernel.inner),
        (*stage.stores, *partial_stores),
        {} if is_even else {step: minimum(length, axis.extent - piece * length)},
        kernel.ops,
    )
    second = Kernel(kernel.axes, (each_piece,), kernel.outer_stores, ops=kernel.ops)
    return first.substitute({axis: piece * length + step}), second.substitute(merged)
