import importlib
import inspect
from pathlib import Path

import pytest
from mps_inventory import CHECKED, CLASSES, FREE_FUNCTION, INVENTORY, PROTOCOLS, checks

from stitchwork.objc import Foundation, Metal
from stitchwork.objc import MetalPerformanceShaders as MPS


def test_every_class_and_protocol_has_a_case():
    for path in Path(__file__).parent.glob("test_objc_kernels_*.py"):
        importlib.import_module(path.stem)

    assert {*CLASSES, *PROTOCOLS} == CHECKED


def test_a_case_fails_if_it_leaves_a_selector_to_stitchwork(monkeypatch):
    monkeypatch.setattr("mps_inventory.CHECKED", set())

    @checks("MPSVectorDescriptor")
    def case():
        descriptor = MPS.MPSVectorDescriptor.vectorDescriptorWithLength_dataType_(1, 2)
        descriptor.setDataType_(descriptor.dataType() + descriptor.length())

    with pytest.raises(AssertionError, match="never called"):
        case()


def test_constants_have_apple_s_values():
    for name, value in INVENTORY["enums"].items():
        found = getattr(Metal if name.startswith("MTL") else MPS, name)
        assert (found, type(found)) == (value, int), name


def test_classes_have_apple_s_ancestors_and_signatures():
    for name, entry in CLASSES.items():
        cls = getattr({"NS": Foundation, "MT": Metal, "MP": MPS}[name[:2]], name)
        assert issubclass(cls, getattr(MPS, entry["superclass"] or "NSObject"))
        for method in (x for x in entry["methods"] if x["selector"] != FREE_FUNCTION):
            owner = cls if method["kind"] == "class" else cls.alloc()
            signature = inspect.signature(getattr(owner, method["selector"].replace(":", "_")))
            assert len(signature.parameters) == len(method["args"]), method["selector"]


@pytest.mark.parametrize(
    ("module", "prefixes"),
    [(Foundation, ("NS",)), (Metal, ("NS", "MTL")), (MPS, ("NS", "MTL", "MPS"))],
)
def test_a_star_import_gives_just_apple_s_names(module, prefixes):
    names = {}
    exec(f"from {module.__name__} import *", names)
    del names["__builtins__"]

    assert all(name.startswith(prefixes) for name in names)
    assert {name for name in [*CLASSES, *INVENTORY["enums"]] if name.startswith(prefixes)} <= {
        *names
    }


def test_what_is_absent_says_so():
    with pytest.raises(AttributeError, match="did you mean 'MPSLSTMDescriptor'"):
        _ = MPS.MPSLstmDescriptor
    with pytest.raises(AttributeError, match="did you mean 'MTLSizeMake'"):
        _ = Metal.MTLSizeMaker
    with pytest.raises(AttributeError, match="no shaders"):
        MPS.MPSImage.alloc().texture()
    assert not hasattr(MPS.MPSMatrix, "setRows_")
