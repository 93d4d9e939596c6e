"""The loops that sorts are made of. They move entries: an unsigned key, and a payload.

The payload is what the result holds: the element's position, or its bits.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from stitchwork.backends.cpu.ir import (
    Function,
    Integral,
    Mutable,
    Register,
    constant_vector,
    integer,
)
from stitchwork.loops.dtypes import DType
from stitchwork.ops.sorting import Ordering

DIGIT_BITS = 8
DIGITS = 1 << DIGIT_BITS
FEW = 80
"""Up to so many entries, comparing all pairs is faster than going through all digits."""


class Array(NamedTuple):
    """Integers in memory."""

    f: Function
    pointer: Register
    element: str

    def after(self, offset: Integral) -> Array:
        return self._replace(pointer=self.f.offset(self.pointer, self.element, offset))

    def get(self, at: Integral, lanes: int = 1) -> Register:
        return self.f.load(self.after(at).pointer, self.element, lanes)

    def set(self, at: Integral, value: Register) -> None:
        self.f.store(value, self.after(at).pointer)

    def add(self, at: Integral, amount: Integral) -> Register:
        """Returns the number that was there."""
        before = self.get(at)
        self.set(at, self.f.binary("add", before, amount))
        return before


class Entries(NamedTuple):
    keys: Array
    payloads: Array

    def after(self, offset: Integral) -> Entries:
        return Entries(self.keys.after(offset), self.payloads.after(offset))


def key_type(dtype: DType) -> DType:
    return DType.uint64 if dtype.bits == 64 else DType.uint32


class Passes:
    def __init__(self, f: Function, ordering: Ordering, lanes: int) -> None:
        self._f, self._ordering, self._lanes = f, ordering, lanes
        self._key = f"i{key_type(ordering.dtype).bits}"

    def counters(self, length: int) -> Array:
        """On the stack, and all 0."""
        counters = Array(self._f, self._f.stack("i32", length), "i32")
        self._fill(counters, length, 0)
        return counters

    def enter(self, row: Array, start: Integral, stop: Integral, entries: Entries) -> None:
        for at, lanes in self._strips(start, stop):
            self._set_entry(entries, at, row.get(at, lanes), at)

    def shortlist(
        self, row: Array, length: Register, count: Register, entries: Entries
    ) -> Register:
        """Enter some elements, among them the first `count` in order. Returns how many."""
        f, bound = self._f, self._bound(row, length, count, entries.keys)
        size = Mutable(f, integer(0))
        for first, lanes in self._strips(0, length):
            qualifies = f.compare("icmp ule", self._key_of(row.get(first, lanes)), bound)
            mask = f.let(f"bitcast {qualifies} to i{lanes}", f"i{lanes}")
            with f.when(f.compare("icmp ne", mask, 0)), f.loop(0, lanes) as lane:
                at = f.binary("add", first, lane)
                key = self._set_entry(entries, size.get(), row.get(at), at)
                stays = f.cast("zext", f.compare("icmp ule", key, bound), "i64")
                size.set(f.binary("add", size.get(), stays))
        return size.get()

    def sort(self, entries: Entries, spare: Entries, length: Register) -> Array:
        """The payloads in order, which end up in either place."""
        f = self._f
        ordered = Mutable(f, spare.payloads.pointer)
        with f.when(f.compare("icmp ule", length, FEW)):
            self._sort_by_counting(entries, spare.payloads, length)
        with f.when(f.compare("icmp ugt", length, FEW)):
            ordered.set(self._sort_by_digits(entries, spare, length).pointer)
        return spare.payloads._replace(pointer=ordered.get())

    def copy(self, source: Array, target: Array, length: Register) -> None:
        for at, lanes in self._strips(0, length):
            target.set(at, source.get(at, lanes))

    def tally(
        self, keys: Array, start: Integral, stop: Integral, places: Sequence[int], counts: Array
    ) -> None:
        """Count the digits in these places, with `DIGITS` counters for each."""
        with self._f.loop(start, stop) as at:
            key = keys.get(at)
            for number, place in enumerate(places):
                counts.after(number * DIGITS).add(self._digit(key, place), 1)

    def distribute(
        self,
        source: Entries,
        target: Entries,
        span: tuple[Integral, Integral],
        place: Integral,
        next_slots: Array,
    ) -> None:
        """Move each entry to the next slot for its digit in this place."""
        f = self._f
        with f.loop(*span) as at:
            key, payload = source.keys.get(at), source.payloads.get(at)
            slot = f.cast("zext", next_slots.add(self._digit(key, place), 1), "i64")
            target.keys.set(slot, key)
            target.payloads.set(slot, payload)

    def _sort_by_counting(self, entries: Entries, ordered: Array, length: Register) -> None:
        """Each lane counts the entries that go ahead of its own. It reads whole vectors."""
        f, lanes = self._f, self._lanes
        ranks = Array(f, f.stack("i32", FEW + lanes), "i32")
        with f.loop(0, length, lanes) as first:
            keys, positions = entries.keys.get(first, lanes), self._positions(first, lanes)
            rank = Mutable(f, f.splat(integer(0, "i32"), lanes))
            with f.loop(0, length) as at:
                other = entries.keys.get(at)
                is_earlier = f.compare("icmp slt", self._positions(at, 1), positions)
                wins_tie = f.binary("and", f.compare("icmp eq", other, keys), is_earlier)
                is_ahead = f.binary("or", f.compare("icmp ult", other, keys), wins_tie)
                rank.set(f.binary("add", rank.get(), f.cast("zext", is_ahead, "i32")))
            ranks.set(first, rank.get())
        with f.loop(0, length) as at:
            ordered.set(ranks.get(at), entries.payloads.get(at))

    def _sort_by_digits(self, entries: Entries, spare: Entries, length: Register) -> Array:
        """The least significant first. A place in which all keys agree is skipped."""
        f, places = self._f, self._ordering.dtype.bits // DIGIT_BITS
        all_counts = self.counters(places * DIGITS)
        self.tally(entries.keys, 0, length, range(places), all_counts)
        is_swapped = Mutable(f, integer(0, "i1"))

        def either(own: Entries, other: Entries) -> Entries:
            pairs = zip(own, other, strict=True)
            swap = is_swapped.get()
            return Entries(
                *(a._replace(pointer=f.select(swap, b.pointer, a.pointer)) for a, b in pairs)
            )

        with f.loop(0, places) as place:
            source, target = either(entries, spare), either(spare, entries)
            counts = all_counts.after(f.binary("mul", place, DIGITS))
            like_the_first = counts.get(self._digit(source.keys.get(0), place))
            with f.when(f.compare("icmp ne", f.cast("zext", like_the_first, "i64"), length)):
                total = Mutable(f, integer(0, "i32"))
                with f.loop(0, DIGITS) as digit:
                    count = counts.get(digit)
                    counts.set(digit, total.get())
                    total.set(f.binary("add", total.get(), count))
                self.distribute(source, target, (0, length), place, counts)
                is_swapped.set(f.binary("xor", is_swapped.get(), 1))
        return either(entries, spare).payloads

    def _bound(self, row: Array, length: Register, count: Register, minima: Array) -> Register:
        """A key that at least `count` do not exceed: the greatest of so many groups' least.

        The groups are interleaved, which suits vectors, and rows that are nearly in order.
        """
        f, lanes = self._f, self._lanes
        groups = f.binary("and", f.binary("add", count, lanes - 1), -lanes)
        self._fill(minima, groups, -1)
        last_round = f.binary("sub", length, groups)
        with (
            f.loop(0, f.binary("add", last_round, 1), groups) as first,
            f.loop(0, groups, lanes) as at,
        ):
            keys = self._key_of(row.after(first).get(at, lanes))
            minima.set(at, f.intrinsic("umin", minima.get(at, lanes), keys))
        bound = Mutable(f, integer(0, self._key))
        with f.loop(0, count) as at:
            bound.set(f.intrinsic("umax", bound.get(), minima.get(at)))
        return bound.get()

    def _set_entry(
        self, entries: Entries, slot: Register, bits: Register, at: Register
    ) -> Register:
        """Returns the key."""
        key, gives_positions = self._key_of(bits), self._ordering.gives_positions
        entries.keys.set(slot, key)
        entries.payloads.set(slot, self._positions(at, bits.lanes) if gives_positions else bits)
        return key

    def _key_of(self, bits: Register) -> Register:
        """Both zeros have one key, and so have all NaNs. There is no select to become a branch."""
        f, dtype, infinity = self._f, self._ordering.dtype, self._ordering.infinity_bits
        key, top = bits, dtype.bits - 1
        if dtype.is_float:
            sign, magnitude = f.binary("ashr", bits, top), f.binary("and", bits, (1 << top) - 1)
            signed = f.binary("sub", f.binary("xor", magnitude, sign), sign)
            if_nan = f.binary("ashr", f.binary("sub", infinity, magnitude), top)
            key = f.binary("or", f.binary("add", signed, infinity), if_nan)
        elif dtype.is_signed:
            key = f.binary("xor", bits, -1 << top)
        key = f.binary("xor", key, -1) if self._ordering.descending else key
        return key if key.element == self._key else f.cast("zext", key, self._key)

    def _digit(self, key: Register, place: Integral) -> Register:
        f = self._f
        wide = key if key.element == "i64" else f.cast("zext", key, "i64")
        return f.binary(
            "and", f.binary("lshr", wide, f.binary("mul", place, DIGIT_BITS)), DIGITS - 1
        )

    def _positions(self, first: Register, lanes: int) -> Register:
        narrow = self._f.cast("trunc", first, "i32")
        if lanes == 1:
            return narrow
        return self._f.binary("add", narrow, constant_vector(range(lanes), "i32"))

    def _fill(self, array: Array, length: Integral, value: int) -> None:
        """Whole vectors."""
        with self._f.loop(0, length, self._lanes) as at:
            array.set(at, self._f.splat(integer(value, array.element), self._lanes))

    def _strips(self, start: Integral, stop: Integral) -> Iterator[tuple[Register, int]]:
        """A loop over whole vectors, then one over the elements that are left."""
        f = self._f
        middle = f.binary("sub", stop, f.binary("urem", f.binary("sub", stop, start), self._lanes))
        for first, last, lanes in [(start, middle, self._lanes), (middle, stop, 1)]:
            with f.loop(first, last, lanes) as at:
                yield at, lanes
