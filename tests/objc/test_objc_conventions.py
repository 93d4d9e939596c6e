"""PyObjC's conventions, Foundation's values, and running a script unchanged."""

import os

import numpy as np
import pytest

import stitchwork as sw
from stitchwork import objc
from stitchwork.objc import Foundation as F
from stitchwork.objc import MetalPerformanceShadersGraph as G


def test_subclasses():
    class Model(G.MPSGraph):
        def initWithWidth_(self, width):
            self = objc.super(Model, self).init()
            self.x = self.placeholderWithShape_name_([width], None)
            return self

    class Backwards(G.MPSGraphGRUDescriptor, protocols=[objc.protocolNamed("NSCopying")]):
        def init(self):
            self = super().init()
            self.setReverse_(1)
            return self

    assert Model.alloc().initWithWidth_(3).x.shape() == [3]
    assert [d.reverse() for d in (Backwards.descriptor(), Backwards.new(), Backwards())] == [
        True
    ] * 3
    assert Model.new().isKindOfClass_(G.MPSGraph)


def test_a_subclass_keeps_what_its_own_setter_stores():
    class Source(F.NSObject):
        def setValues_(self, values):
            self.values = values

    source = Source.new()
    source.setValues_([1])
    assert source.values == [1]


def test_an_unknown_selector_is_an_attribute_error_with_a_suggestion():
    graph = G.MPSGraph.new()
    assert graph.respondsToSelector_("reLUWithTensor:name:")
    assert not (hasattr(graph, "geLUWithTensor_name_") or graph.respondsToSelector_(b"geLU:"))
    for owner, name, meant in [
        (graph, "reluWithTensor_name", "reLUWithTensor_name_"),
        (G.MPSGraphFFTDescriptor, "descripter", "descriptor"),
        (G, "MPSGraphPaddingStyleSAME", "MPSGraphPaddingStyleTF_SAME"),
    ]:
        with pytest.raises(AttributeError, match=f"did you mean {meant!r}"):
            getattr(owner, name)


def test_common_slips():
    with pytest.raises(AttributeError, match=r"setReverse_\(value\)"):
        G.MPSGraphLSTMDescriptor.descriptor().reverse = True
    with pytest.raises(AttributeError, match="has its init method been called"):
        G.MPSGraph.alloc().placeholderWithShape_name_([1], None)
    with pytest.raises(TypeError, match="takes 2 arguments, not 1"):
        G.MPSGraph.new().placeholderWithShape_name_([1])


def test_an_error_points_at_the_users_line():
    graph = G.MPSGraph.new()
    a, b = (graph.placeholderWithShape_name_([n], "x") for n in (2, 3))
    with pytest.raises(sw.ShapeError, match=r"at test_objc_conventions.py:\d+: graph.addition"):
        graph.additionWithPrimaryTensor_secondaryTensor_name_(a, b, None)


def test_arrays_numbers_and_dictionaries():
    array = F.NSArray.arrayWithObjects_(F.NSNumber.numberWithUnsignedInteger_(2), 1.5, None)
    assert array == [2, 1.5] and array == (2, 1.5) and array != [2]
    assert (
        array.count(),
        array.objectAtIndex_(0).doubleValue(),
        array.lastObject().intValue(),
    ) == (2, 2, 1)
    more = array.mutableCopy()
    more.addObject_(7)
    assert (len(array), more[2].integerValue()) == (2, 7)
    table = F.NSMutableDictionary.dictionary()
    table.setObject_forKey_(1, "a")
    assert (table, table.objectForKey_("b"), table.allKeys(), table.count()) == (
        {"a": 1},
        None,
        ["a"],
        1,
    )


def test_a_shape_is_a_key_and_adds_to_any_sequence():
    shape = G.MPSGraph.new().placeholderWithShape_name_([2, 3], None).shape()
    assert {shape: "found"}[2, 3] == "found"
    for one in (1,), [1]:
        assert (one + shape, shape + one) == ([1, 2, 3], [2, 3, 1])


def test_copies_keep_their_selectors():
    table, data = F.NSDictionary.dictionaryWithObject_forKey_(1, "a"), F.NSData.dataWithData_(b"a")
    more, other = table.mutableCopy(), data.mutableCopy()
    more.setObject_forKey_(2, "b")
    other.mutableBytes()[:] = b"b"
    assert (table.copy().allKeys(), more.allKeys()) == (["a"], ["a", "b"])
    assert (data.copy().bytes(), other.bytes()) == (b"a", b"b")


def test_data_and_files(tmp_path):
    values = np.arange(4, dtype=np.int16)
    data = F.NSData.dataWithBytes_length_(values[::-1], 6)
    values[:] = 9
    assert (data.length(), np.frombuffer(data.bytes(), "i2").tolist()) == (6, [3, 2, 1])
    url = F.NSURL.fileURLWithPath_(tmp_path).URLByAppendingPathComponent_("naïve #1.bin")
    assert F.NSData.dataWithContentsOfURL_(url) is None
    assert data.writeToURL_atomically_(url, True)
    assert (
        F.NSData.dataWithContentsOfFile_(F.NSURL.URLWithString_(url.absoluteString()).path())
        == data
    )
    assert os.listdir(tmp_path) == [url.lastPathComponent()]
    with pytest.raises(sw.ShapeError, match="has 8 bytes, and 9 are needed"):
        F.NSData.dataWithBytes_length_(values, 9)
