"""How a framework's module lists its names."""

from collections.abc import Iterable


def enumerated(prefix: str, names: str, step: int = 1) -> dict[str, int]:
    """The constants of a C enum that counts from 0."""
    return {prefix + name: index * step for index, name in enumerate(names.split())}


def apple_names(names: Iterable[str]) -> list[str]:
    """An `__all__`."""
    return sorted(name for name in names if name.startswith(("NS", "MTL", "MPS")))
