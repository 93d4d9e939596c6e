import copy
import sys

import numpy as np
import pytest
from mps_inventory import assert_properties, checks
from mps_support import (
    Parameters,
    batch_norm,
    floats,
    image_of,
    normalized,
    state_of,
    work,
)
from oracle import assert_close, normal

from stitchwork import kernels as kn
from stitchwork.objc import MetalPerformanceShaders as MPS
from stitchwork.objc.Foundation import (
    NSArray,
    NSData,
    NSDictionary,
    NSKeyedArchiver,
    NSKeyedUnarchiver,
    NSNumber,
    NSObject,
    NSSet,
    NSString,
)
from stitchwork.objc.mtl.devices import device_named

Statistics, Normalization = MPS.MPSCNNBatchNormalizationStatistics, MPS.MPSCNNBatchNormalization


class CodedParameters(Parameters):
    def epsilon(self):
        return 3

    @classmethod
    def supportsSecureCoding(cls):
        return True

    def encodeWithCoder_(self, coder):
        coder.encodeInteger_forKey_(self.channels, "channels")
        coder.encodeObject_forKey_(self.values, "values")

    def initWithCoder_(self, coder):
        values = coder.decodeObjectOfClass_forKey_(NSDictionary, "values")
        self.__init__(coder.decodeIntegerForKey_("channels"), **values)
        return self

    def copyWithZone_device_(self, zone, device):
        return CodedParameters(self.channels, **self.values)


class Link(NSObject):
    """It does not support secure coding."""

    def encodeWithCoder_(self, coder):
        coder.encodeObject_forKey_(self.next, "next")

    def initWithCoder_(self, coder):
        self.next = coder.decodeObjectForKey_("next")
        return self


def archived(root, is_secure=True):
    data, error = NSKeyedArchiver.archivedDataWithRootObject_requiringSecureCoding_error_(
        root, is_secure, None
    )
    assert error is None
    return data


def restored(data, device, *classes):
    root, error = MPS.MPSKeyedUnarchiver.unarchivedObjectOfClasses_fromData_device_error_(
        NSSet.setWithArray_(classes), data, device_named(device), None
    )
    assert error is None
    return root


def refusal(data, cls=Statistics):
    root, error = NSKeyedUnarchiver.unarchivedObjectOfClass_fromData_error_(cls, data, None)
    assert root is None
    return error.localizedDescription()


def new_statistics(cls=Statistics):
    return cls.alloc().initWithDevice_(device_named("cpu"))


@checks("NSCoder", "NSKeyedArchiver", "NSKeyedUnarchiver")
def test_values_survive():
    values = {"text": "é", 1: [None, True, 2**70, -np.inf], (b"key",): {3}, "data": b"\0\1"}
    archiver = NSKeyedArchiver.alloc().initRequiringSecureCoding_(True)
    archiver.encodeObject_forKey_(values, "values")
    archiver.encodeObject_forKey_("text", "text")
    archiver.encodeInteger_forKey_(-7, "integer")
    archiver.encodeFloat_forKey_(0.1, "float")
    archiver.finishEncoding()
    with pytest.raises(kn.ArchiveError, match="finished"):
        archiver.encodeInteger_forKey_(1, "late")

    coder, error = NSKeyedUnarchiver.alloc().initForReadingFromData_error_(
        archiver.encodedData(), None
    )
    assert coder.decodeObjectOfClass_forKey_(NSDictionary, "values") == values
    assert coder.decodeObjectOfClass_forKey_(NSString, "text") == "text"
    assert coder.decodeObjectOfClass_forKey_(NSNumber, "integer").intValue() == -7
    assert coder.decodeIntegerForKey_("integer") == -7
    assert coder.decodeFloatForKey_("float") == float(np.float32(0.1))
    assert coder.decodeIntegerForKey_("late") == coder.decodeFloatForKey_("late") == 0
    assert coder.decodeObjectOfClass_forKey_(NSData, "late") is coder.error() is error is None
    assert coder.decodeObjectOfClass_forKey_(NSData, "text") is None
    assert "holds NSString, not NSData" in coder.error().localizedDescription()
    coder.finishDecoding()

    data, error = NSKeyedArchiver.archivedDataWithRootObject_requiringSecureCoding_error_(
        (1, 2), True, None
    )
    outcome = NSKeyedUnarchiver.unarchivedObjectOfClass_fromData_error_(NSArray, bytes(data), None)
    assert (outcome, error, data.length()) == (([1, 2], None), None, len(data))


@checks("MPSKernel", "MPSKeyedUnarchiver", "MPSCNNBatchNormalizationStatistics")
def test_a_kernel_is_restored_and_copied_to_a_device(device, rng, monkeypatch):
    monkeypatch.setenv("STITCHWORK_DEVICE", device)
    gpu, kernel = device_named(device), Statistics.alloc().initWithDevice_(device_named("cpu"))
    assert Statistics.supportsSecureCoding()
    assert_properties(kernel, "MPSKernel", device=device_named("cpu"))
    kernel.setLabel_("left half")
    kernel.setClipRect_(MPS.MTLRegionMake3D(0, 0, 0, 2, 9, 9))
    archiver = NSKeyedArchiver.alloc().initRequiringSecureCoding_(True)
    kernel.encodeWithCoder_(archiver)
    data = archiver.encodedData()

    plain, _ = NSKeyedUnarchiver.alloc().initForReadingFromData_error_(data, None)
    placed, _ = MPS.MPSKeyedUnarchiver.alloc().initForReadingFromData_device_error_(data, gpu, None)
    assert placed.mpsMTLDevice() is gpu
    twins = [Statistics.alloc().initWithCoder_(plain)]
    monkeypatch.setenv("STITCHWORK_DEVICE", "cpu")
    twins += [
        Statistics.alloc().initWithCoder_(placed),
        Statistics.alloc().initWithCoder_device_(plain, gpu),
        MPS.MPSKeyedUnarchiver.unarchivedObjectOfClass_fromData_device_error_(
            MPS.MPSKernel, archived(kernel), gpu, None
        )[0],
        restored(archived([kernel]), device, NSArray, Statistics)[0],
        kernel.copyWithZone_device_(None, gpu),
    ]
    twins += [twins[0].copy(), copy.copy(twins[0])]

    x = normal(rng, 2, 3, 4, 3)
    for twin in twins:
        assert (type(twin), twin.device(), twin.label()) == (Statistics, gpu, "left half")
        state = state_of(batch_norm(device, Parameters(3)))
        with work(device) as commands:
            twin.encodeBatchToCommandBuffer_sourceImages_batchNormalizationState_(
                commands, [image_of(device, x)], state
            )
        assert_close(floats(state.variance()), x[:, :, :2].var((0, 1, 2), np.float64))
        twin.setLabel_("its own")
    assert Normalization.alloc().initWithCoder_(placed) is None
    assert "holds no MPSCNNBatchNormalization" in placed.error().localizedDescription()


@checks(MPSCNNBatchNormalizationDataSource=CodedParameters)
def test_data_sources_are_restored_or_replaced(device, rng):
    x, sources = (
        normal(rng, 1, 2, 2, 3),
        [kind(3, gamma=[1, 2, 3]) for kind in (CodedParameters, Parameters)],
    )
    norms = [batch_norm("cpu", source) for source in sources]
    norms[1].setEpsilon_(3)
    for norm in norms:
        floats(state_of(norm).gamma())[...] = 4

    coded, plain = restored(archived(norms), device, NSArray, Normalization)

    assert type(coded.dataSource()) is CodedParameters
    assert (plain.dataSource().label(), list(plain.dataSource().gamma())) == ("parameters", [4] * 3)
    for norm, gamma in (coded, [1, 2, 3]), (plain, 4):
        assert_close(normalized(device, norm, x), x * 2)
        norm.reloadGammaAndBetaFromDataSource()
        assert_close(normalized(device, norm, x), x * gamma / 2)
    assert [n.copy().dataSource() is n.dataSource() for n in norms] == [False, True]


def test_the_other_kernels_are_restored():
    gpu = device_named("cpu")
    descriptor = (
        MPS.MPSGRUDescriptor.createGRUDescriptorWithInputFeatureChannels_outputFeatureChannels_(
            2, 3
        )
    )
    inference = MPS.MPSRNNMatrixInferenceLayer.alloc().initWithDevice_rnnDescriptor_(
        gpu, descriptor
    )
    training = MPS.MPSRNNMatrixTrainingLayer.alloc().initWithDevice_rnnDescriptor_trainableWeights_(
        gpu, descriptor, []
    )
    inference.setBidirectionalCombineMode_(MPS.MPSRNNBidirectionalCombineModeAdd)
    training.setAccumulateWeightGradients_(True)
    gradients = MPS.MPSCNNBatchNormalizationGradient, MPS.MPSCNNBatchNormalizationStatisticsGradient
    kernels = [inference, training, *map(new_statistics, gradients)]

    twins = restored(archived(kernels), "cpu", NSArray, MPS.MPSKernel)

    assert [*map(type, twins)] == [*map(type, kernels)]
    assert (twins[0].bidirectionalCombineMode(), twins[0].outputFeatureChannels()) == (1, 3)
    assert twins[1].accumulateWeightGradients() is True


def test_subclasses_and_identity_survive():
    class Counted(Statistics):
        def encodeWithCoder_(self, coder):
            super().encodeWithCoder_(coder)
            coder.encodeInteger_forKey_(self.count, "count")

        def initWithCoder_device_(self, coder, device):
            self.count = coder.decodeIntegerForKey_("count")
            return super().initWithCoder_device_(coder, device)

    kernel, link = new_statistics(Counted), Link.new()
    kernel.count, link.next = 5, [link, kernel, kernel]

    coder, _ = NSKeyedUnarchiver.alloc().initForReadingFromData_error_(archived(link, False), None)
    coder.setRequiresSecureCoding_(False)
    link = coder.decodeObjectForKey_(MPS.NSKeyedArchiveRootObjectKey)

    assert link.next[0] is link and link.next[1] is link.next[2]
    assert (type(link.next[1]), link.next[1].count, kernel.copy().count) == (Counted, 5, 5)


def test_what_cannot_be_archived_gives_an_error():
    (loop := []).append(loop)
    for root, reason in (
        (object(), "needs encodeWithCoder_"),
        (Link.new(), "supportsSecureCoding"),
        (loop, "holds itself"),
    ):
        data, error = NSKeyedArchiver.archivedDataWithRootObject_requiringSecureCoding_error_(
            root, True, None
        )
        assert data is None and reason in error.localizedDescription()


def test_damaged_and_foreign_data_give_an_error():
    data = archived(new_statistics())
    for index in range(0, len(data), 37):
        assert refusal(data[:index])
        assert refusal(data[:index] + bytes([data[index] ^ 0x55]) + data[index + 1 :])
    assert "Apple's" in refusal(b"bplist00")
    assert "not an archive" in refusal(None)
    assert "did not make this" in refusal(kn.archive(kn.BatchNormStatistics(device="cpu")))
    assert "no root" in refusal(NSKeyedArchiver.new().encodedData())
    assert "not defined as MPSCNNBatchNormalization" in refusal(data, Normalization)
    assert "not defined as NSArray" in refusal(archived([new_statistics()]), NSArray)


def test_an_archive_can_name_only_classes_that_support_secure_coding():
    def forged(name, root=("object", 0), version=1):
        return kn.archive(
            {"NSKeyedArchiver": version, "top": {"root": root}, "objects": [[name, {}]]}
        )

    assert "which is not defined" in refusal(forged("this.Zen"), NSObject)
    assert "this" not in sys.modules
    assert "needs encodeWithCoder_" in refusal(forged("pathlib.Path"), NSObject)
    assert "supportsSecureCoding" in refusal(forged("Link"), Link)
    assert "holds no" in refusal(forged(Statistics.__name__))
    assert "malformed" in refusal(forged("Link", ("object", 1)))
    assert "no hash" in refusal(forged("Link", ("set", [("set", [])])))
    assert "upgrade" in refusal(forged("Link", version=2))
