"""The step that notes the time in a profile's log."""

from __future__ import annotations

import time

from stitchwork.backends.cpu.emitter import Emitter, Unit
from stitchwork.backends.cpu.ir import integer
from stitchwork.backends.cpu.target import Target
from stitchwork.compiler.backend import Call, Tick


def emit_tick(tick: Tick, call: Call, target: Target) -> Unit:
    e = Emitter(target)
    f, log = e.f, e.parameter(call.operands[0].buffer)
    now = f.stack("i64", 2)
    f.call("clock_gettime", "i32", 1, integer(time.CLOCK_MONOTONIC, "i32"), now)
    seconds, nanoseconds = (f.load(f.offset(now, "i64", k), "i64") for k in (0, 1))
    count, capacity = (f.load(f.offset(log, "i64", k), "i64") for k in (0, 1))
    f.store(f.binary("add", count, 1), log)
    with f.when(f.compare("icmp slt", count, capacity)):
        entry = f.offset(f.load(f.offset(log, "i64", 2), "ptr"), "[2 x i64]", count)
        f.store(e.parameter(tick.number), entry)
        moment = f.binary("add", f.binary("mul", seconds, 10**9), nanoseconds)
        f.store(moment, f.offset(entry, "i64", 1))
    return e.finish(tasks=1, work=1)
