"""Claimed ops that bring their own code."""

from __future__ import annotations

from stitchwork.backends.cpu.emitter import Unit
from stitchwork.backends.cpu.target import Target
from stitchwork.compiler.backend import Call, Claimed


class Native(Claimed):
    """One function over independent tasks. An algorithm in several passes is several of these."""

    def emit(self, call: Call, target: Target) -> Unit:
        raise NotImplementedError
