"""`MPSState`, and Apple's hints about memory."""

from __future__ import annotations

from typing import Any

from stitchwork import kernels as kn
from stitchwork.objc.bridge.wrappers import Wrapper


class Coherent(Wrapper):
    """Memory that the host can read once the work has completed."""

    def synchronizeOnCommandBuffer_(self, commands: Any) -> None:
        """Nothing need be done."""


def MPSImageBatchSynchronize(batch: Any, commands: Any) -> None:
    """Nothing need be done."""


class MPSState(Coherent):
    """What one encode leaves for another. A temporary one is never recycled."""

    _native: kn.State
    _getters = {"isTemporary": "is_temporary"}
    _settings = {"readCount": "read_count", "label": "label"}
