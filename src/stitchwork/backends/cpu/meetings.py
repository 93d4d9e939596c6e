"""Rounds of work within one step, with all threads meeting after each.

Each thread has its own share of every round, so that its data stays in its cache. Meeting takes one
cache line from each of the others. A share whose thread is missing or late goes to whoever waits
for it, so one thread alone gets through too.
"""

from __future__ import annotations

from collections.abc import Callable

from stitchwork.backends.cpu.emitter import Emitter
from stitchwork.backends.cpu.ir import Mutable, Register, integer
from stitchwork.backends.cpu.target import Target
from stitchwork.loops.buffers import Buffer

COUNTERS_PER_SHARE = 32
"""In int64, which must all be 0 at the start."""
_BEGUN, _DONE, _IS_ATTENDED = 0, 16, 17
"""Others watch the last two, so those are far from the first."""
_SPINS_BEFORE_TAKING_OVER = 500
_SPINS_BEFORE_YIELDING = 2000


def in_rounds(
    e: Emitter,
    target: Target,
    counters: Buffer,
    shares: Register,
    rounds: Register,
    work: Callable[[Register, Register], None],
) -> None:
    """The body of a function with one task for each share. `work` takes a round and a share."""
    f, own = e.f, Register("%first", "i64")
    declaration, call = target.pause

    def counter(share: Register, which: int) -> Register:
        offset = f.binary("add", f.binary("mul", share, COUNTERS_PER_SHARE), which)
        return e.address(counters, offset)

    def read(share: Register, which: int) -> Register:
        return f.let(f"load atomic i64, {counter(share, which)} acquire, align 8", "i64")

    def write(share: Register, which: int, value: Register) -> None:
        f.do(f"store atomic {value}, {counter(share, which)} release, align 8")

    def mark(share: Register, is_attended: Register) -> None:
        with f.when(f.compare("icmp ne", read(share, _IS_ATTENDED), is_attended)):
            write(share, _IS_ATTENDED, is_attended)

    def attempt(number: Register, share: Register, is_own: Register) -> None:
        following = f.binary("add", number, 1)
        exchange = f"cmpxchg {counter(share, _BEGUN)}, {number}, {following} monotonic monotonic"
        outcome = f.let(exchange, "{i64, i1}")
        with f.when(f.let(f"extractvalue {outcome}, 1", "i1")), e.scope():
            mark(share, f.cast("zext", is_own, "i64"))
            work(number, share)
            write(share, _DONE, following)

    def see_done(number: Register, share: Register) -> None:
        spins, is_own = Mutable(f, integer(0)), f.compare("icmp eq", share, own)
        with f.while_loop(lambda: f.compare("icmp sle", read(share, _DONE), number)):
            is_late = f.compare("icmp sgt", spins.get(), _SPINS_BEFORE_TAKING_OVER)
            is_missing = f.compare("icmp eq", read(share, _IS_ATTENDED), 0)
            with (
                f.when(f.binary("or", is_own, f.binary("or", is_late, is_missing))),
                f.when(f.compare("icmp eq", read(share, _BEGUN), number)),
            ):
                attempt(number, share, is_own)
            with f.when(f.compare("icmp sgt", spins.get(), _SPINS_BEFORE_YIELDING)):
                f.call("sched_yield", "i32", 1)
            with f.when(f.compare("icmp sgt", spins.get(), 0)):
                f.declare(declaration)
                f.do(call)
            spins.set(f.binary("add", spins.get(), 1))

    with f.when(f.compare("icmp slt", own, Register("%last", "i64"))):
        mark(own, integer(1))
        with f.loop(0, rounds) as number, f.loop(own, f.binary("add", own, shares)) as unwrapped:
            wrapped = f.binary("sub", unwrapped, shares)
            see_done(number, f.select(f.compare("icmp slt", wrapped, 0), unwrapped, wrapped))
