"""Quantities in a few characters."""

from __future__ import annotations

_PREFIXES = {-3: "n", -2: "u", -1: "m", 0: "", 1: "k", 2: "M", 3: "G", 4: "T", 5: "P"}


def quantity(value: float, unit: str) -> str:
    """To three digits, such as "12.5 ms"."""
    digits, exponent = f"{value:.2e}".split("e")
    power = min(max(int(exponent) // 3, min(_PREFIXES)), max(_PREFIXES))
    return f"{float(digits) * 10 ** (int(exponent) - 3 * power):.3g} {_PREFIXES[power]}{unit}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
