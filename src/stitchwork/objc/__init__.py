"""Stitchwork as PyObjC spells MPSGraph and MPS.

Its public modules are `MetalPerformanceShadersGraph`, `MetalPerformanceShaders`, `Metal` and
`Foundation`. This one stands for PyObjC's own `objc`, as far as such programs use that.
"""

import builtins
from contextlib import nullcontext
from typing import TypeVar

Method = TypeVar("Method")

nil = NULL = None
YES, NO = True, False
super = builtins.super
autorelease_pool = nullcontext


def python_method(method: Method) -> Method:
    """Every method is a Python method here."""
    return method


def protocolNamed(name: str) -> str:
    """For a class's `protocols=`. Any object with the right methods conforms."""
    return name


__all__ = [
    "NO",
    "NULL",
    "YES",
    "autorelease_pool",
    "nil",
    "protocolNamed",
    "python_method",
    "super",
]
