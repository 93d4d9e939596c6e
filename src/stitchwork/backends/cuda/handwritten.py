"""Claimed ops that bring their own step."""

from __future__ import annotations

from stitchwork.backends.cuda.resources import Resources
from stitchwork.backends.cuda.steps import BuiltStep
from stitchwork.compiler.backend import Call, Claimed
from stitchwork.compiler.options import Options


class Handwritten(Claimed):
    def build(self, call: Call, resources: Resources, options: Options) -> BuiltStep:
        """It leaves the GPU alone until it is bound, so that its sources compile without one."""
        raise NotImplementedError
