"""Which of the user's ops a piece of work is done for."""

from __future__ import annotations

from typing import NamedTuple, TypeAlias


class PublicOp(NamedTuple):
    """An op as the user wrote it, or its gradient."""

    serial: int
    """Tells apart ops of one name on one line, and orders them."""
    name: str
    site: str
    is_gradient: bool = False

    @property
    def title(self) -> str:
        return f"gradient of {self.name}" if self.is_gradient else self.name

    @property
    def order(self) -> tuple[bool, int]:
        """Gradients come after the ops, and from last to first."""
        return self.is_gradient, -self.serial if self.is_gradient else self.serial

    def __str__(self) -> str:
        return f"{self.title} at {self.site}"


PublicOps: TypeAlias = frozenset[PublicOp]
