"""Writing a large result past the caches, which saves reading each of its lines first."""

from __future__ import annotations

from stitchwork.backends.cpu.emitter import CACHE_LINE
from stitchwork.backends.cpu.ir import Function, Integral, Mutable, Register, integer

_STAGE_BYTES = 16384


class Stream:
    """Runs of bytes are staged on the stack, aligned as in memory, and leave it in whole lines.

    Runs that follow each other in memory are joined, so only the ends of a series are partial.
    """

    def __init__(self, f: Function, longest_run: int) -> None:
        self._f, self._stage = f, f.stack("i8", _STAGE_BYTES + longest_run)
        self._origin = Mutable(f, integer(0))
        """The address that the stage's first byte stands for."""
        self._sent, self._end = Mutable(f, integer(0)), Mutable(f, integer(0))
        """The bytes of the stage that have yet to leave."""

    def reserve(self, pointer: Register, nbytes: Register) -> Register:
        """Where to write the bytes that are meant for `pointer`, before the next call."""
        f, end = self._f, self._end.get()
        address = f.cast("ptrtoint", pointer, "i64")
        is_apart = f.compare("icmp ne", address, f.binary("add", self._origin.get(), end))
        with f.when(f.binary("or", is_apart, f.compare("icmp sgt", end, _STAGE_BYTES))):
            self._flush()
            self._origin.set(f.binary("and", address, -CACHE_LINE))
            for edge in (self._sent, self._end):
                edge.set(f.binary("and", address, CACHE_LINE - 1))
        start = self._end.get()
        self._send_lines(start)
        self._end.set(f.binary("add", start, nbytes))
        return f.offset(self._stage, "i8", start)

    def close(self) -> None:
        self._flush()
        self._f.do("fence seq_cst")  # Only now are other threads sure to see the lines.

    def _flush(self) -> None:
        self._send_lines(self._end.get())
        self._copy_up_to(self._end.get())

    def _send_lines(self, limit: Register) -> None:
        f = self._f
        stop = f.binary("and", limit, -CACHE_LINE)
        with f.when(f.compare("icmp slt", self._sent.get(), stop)):
            start = f.binary("and", f.binary("add", self._sent.get(), CACHE_LINE - 1), -CACHE_LINE)
            self._copy_up_to(start)
            with f.loop(start, stop, CACHE_LINE) as place:
                line = f.load(f.offset(self._stage, "i8", place), "i64", CACHE_LINE // 8)
                f.stream(line, self._target(place), CACHE_LINE)
            self._sent.set(stop)

    def _copy_up_to(self, stop: Register) -> None:
        f, start = self._f, self._sent.get()
        with f.when(f.compare("icmp slt", start, stop)):
            places = self._target(start), f.offset(self._stage, "i8", start)
            count, is_volatile = f.binary("sub", stop, start), integer(0, "i1")
            f.call("llvm.memcpy.p0.p0.i64", "void", 1, *places, count, is_volatile)

    def _target(self, place: Integral) -> Register:
        return self._f.cast("inttoptr", self._f.binary("add", self._origin.get(), place), "ptr")
