"""Ties tests to Apple's inventory of kernels: a case must use all that its classes list there."""

import json
from pathlib import Path

from selector_calls import must_call

from stitchwork.objc import MetalPerformanceShaders as MPS

INVENTORY = json.loads((Path(__file__).parent / "mps-kernels.json").read_text())
CLASSES, PROTOCOLS = INVENTORY["classes"], INVENTORY["protocols"]
CHECKED = set()
"""The classes and protocols that have a case."""

FREE_FUNCTION = "MTLCreateSystemDefaultDevice"


def setter_of(name):
    return f"set{name[0].upper()}{name[1:]}_"


def selectors_of(name):
    methods = PROTOCOLS.get(name) or CLASSES[name]["methods"]
    selectors = {method["selector"].replace(":", "_") for method in methods}
    for entry in CLASSES.get(name, {}).get("properties", []):
        selectors |= {entry["name"], *([] if entry["readonly"] else [setter_of(entry["name"])])}
    return selectors


def checks(*classes, **protocols):
    """The case fails unless it calls every selector of the classes itself.

    For each protocol it names a class of its own, all of whose selectors Stitchwork must call.
    """
    CHECKED.update(classes, protocols)
    owners = vars(MPS) | protocols
    return must_call(
        [
            (MPS if selector == FREE_FUNCTION else owners[name], selector, name in protocols)
            for name in CLASSES | PROTOCOLS
            if name in (*classes, *protocols)
            for selector in selectors_of(name)
        ]
    )


def assert_properties(instance, name, **given):
    """Each has its default or the given value, and each setter changes its own alone."""
    entries = CLASSES[name]["properties"]
    expected = {entry["name"]: entry["default"] for entry in entries} | given

    def values():
        return {entry["name"]: getattr(instance, entry["name"])() for entry in entries}

    assert values() == expected
    for entry in (entry for entry in entries if not entry["readonly"]):
        setter, before = getattr(instance, setter_of(entry["name"])), expected[entry["name"]]
        other = _other_value(entry["type"], before)
        setter(other)
        assert values() == expected | {entry["name"]: other}
        setter(before)


def _other_value(kind, value):
    if kind.endswith(("DataSource?", "Descriptor")):
        return object()
    others = {
        "bool": not value,
        "int": 12,
        "float": 0.375,
        "str?": "another",
        "bytes?": b"1234",
        "Offset": (1, -2, 3),
        "Region": ((1, 2, 3), (4, 5, 6)),
        "MPSDataType": MPS.MPSDataTypeInt8,
    }
    return others.get(kind, int(value != 1))
