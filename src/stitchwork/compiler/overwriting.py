"""Lets a claimed op write a result over an operand that nothing reads afterwards."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from stitchwork.compiler.backend import Call, Step
from stitchwork.compiler.write_back import renamed
from stitchwork.loops.buffers import Buffer


def overwrite_operands(steps: Sequence[Step], placed: Collection[Buffer]) -> list[Step]:
    """The buffers that are `placed` have memory of their own."""
    last_use = {buffer: k for k, step in enumerate(steps) for buffer in step.reads + step.writes}
    names: dict[Buffer, Buffer] = {}
    for k, step in enumerate(steps):
        taken: set[Buffer] = set()
        for new, old in step.op.overwritable(step) if isinstance(step, Call) else ():
            if last_use[old] == k and not any(x in placed or x in taken for x in (new, old)):
                names[new] = names.get(old, old)
                taken |= {new, old}
    return [renamed(step, names) for step in steps] if names else list(steps)
