import array

import numpy as np
import pytest
from mps_inventory import assert_properties, checks
from mps_support import (
    FLOAT16,
    FLOAT32,
    HWC,
    buffer_of,
    floats,
    matrix_descriptor,
    values_of,
    work,
)
from oracle import normal

import stitchwork as sw
from stitchwork.objc import Metal
from stitchwork.objc import MetalPerformanceShaders as MPS
from stitchwork.objc.mtl.devices import device_named

CHW = MPS.MPSDataLayoutFeatureChannelsxHeightxWidth


@checks("MTLDevice", "MTLCommandQueue", "MTLBuffer")
def test_devices_and_buffers(device, monkeypatch):
    monkeypatch.setenv("STITCHWORK_DEVICE", device)
    gpu = MPS.MTLCreateSystemDefaultDevice()
    assert gpu.name() == sw.CommandQueue(device).device
    assert gpu is device_named(device)
    assert MPS.MPSSupportsMTLDevice(gpu) and not MPS.MPSSupportsMTLDevice(None)
    queue = gpu.newCommandQueue()
    assert queue.device() is gpu and queue.commandBuffer().commandQueue() is queue

    options = Metal.MTLResourceStorageModeManaged | Metal.MTLResourceHazardTrackingModeUntracked
    zeros = gpu.newBufferWithLength_options_(8, options)
    assert_properties(zeros, "MTLBuffer", device=gpu, length=8)
    assert zeros.storageMode() == Metal.MTLStorageModeManaged
    zeros.contents().as_buffer(8)[2:4] = b"hi"
    zeros.didModifyRange_(Metal.NSMakeRange(2, 2))
    assert bytes(zeros.contents().as_buffer(8)) == b"\0\0hi\0\0\0\0"
    copy = gpu.newBufferWithBytes_length_options_(array.array("f", [1, 2, 3]), 8, 0)
    assert floats(copy).tolist() == [1, 2]
    with pytest.raises(sw.ShapeError, match="has 2 bytes"):
        gpu.newBufferWithBytes_length_options_(b"hi", 3, 0)


def test_a_buffers_contents_take_subscripts():
    pointer = device_named("cpu").newBufferWithLength_options_(4, 0).contents()
    pointer[0], pointer[1:3], pointer[3:4] = b"a", b"bc", [b"d"]
    assert (pointer[1], pointer[2:4], pointer.as_tuple(1)) == (b"b", (b"c", b"d"), (b"a",))
    for key, message in [(slice(2), "1 bytes in the place of 2"), (4, "reach"), (-1, "no end")]:
        with pytest.raises(sw.ShapeError, match=message):
            pointer[key] = b"x"


@checks("MTLCommandBuffer")
def test_command_buffers_run_in_the_order_of_their_places(device):
    queue, seen = device_named(device).newCommandQueue(), []
    first, second = queue.commandBuffer(), queue.commandBuffer()
    assert_properties(first, "MTLCommandBuffer", device=queue.device(), commandQueue=queue)
    for commands in first, second:
        commands.addCompletedHandler_(lambda done: seen.append((done, done.status())))
    with pytest.raises(sw.CommandBufferError):
        first.waitUntilCompleted()

    first.enqueue()
    second.commit()
    assert first.status() == Metal.MTLCommandBufferStatusEnqueued
    assert second.status() == Metal.MTLCommandBufferStatusCommitted
    first.commit()
    second.waitUntilCompleted()

    assert seen == [(x, Metal.MTLCommandBufferStatusCompleted) for x in (first, second)]
    with pytest.raises(sw.CommandBufferError, match="committed"):
        first.commit()


@checks("MPSCommandBuffer")
def test_commit_and_continue_opens_a_new_root(device):
    queue, seen = device_named(device).newCommandQueue(), []
    assert MPS.MPSCommandBuffer.commandBufferFromCommandQueue_(queue).commandQueue() is queue
    root = queue.commandBuffer()
    commands = MPS.MPSCommandBuffer.commandBufferWithCommandBuffer_(root)
    assert commands.rootCommandBuffer() is root
    commands.addCompletedHandler_(seen.append)

    commands.commitAndContinue()
    root.waitUntilCompleted()

    assert seen == [root] and commands.rootCommandBuffer() is not root
    assert commands.status() == Metal.MTLCommandBufferStatusNotEnqueued


@checks("MPSMatrixDescriptor", "MPSMatrix")
def test_matrices(device):
    gpu, buffer = device_named(device), buffer_of(device, np.arange(9, dtype=np.float32))
    assert MPS.MPSMatrixDescriptor.rowBytesForColumns_dataType_(3, FLOAT16) == 6
    descriptor = matrix_descriptor(2, 3, 20)
    layout = {"rows": 2, "columns": 3, "rowBytes": 20, "dataType": FLOAT32}
    assert_properties(descriptor, "MPSMatrixDescriptor", **layout)

    whole = MPS.MPSMatrix.alloc().initWithBuffer_descriptor_(buffer, descriptor)
    shifted = MPS.MPSMatrix.alloc().initWithBuffer_offset_descriptor_(buffer, 4, descriptor)
    own = MPS.MPSMatrix.alloc().initWithDevice_descriptor_(gpu, descriptor)
    with work(device) as commands:
        own.synchronizeOnCommandBuffer_(commands)

    assert_properties(whole, "MPSMatrix", device=gpu, data=buffer, **layout)
    assert_properties(shifted, "MPSMatrix", device=gpu, data=buffer, offset=4, **layout)
    assert values_of(shifted).tolist() == [[1, 2, 3], [6, 7, 8]]
    assert own.data() is own.data() and floats(own.data()).tolist() == [0] * 10
    with pytest.raises(sw.ShapeError, match="needs a buffer of 40 bytes"):
        MPS.MPSMatrix.alloc().initWithBuffer_offset_descriptor_(buffer, 8, descriptor)
    with pytest.raises(sw.GraphError, match="must be MTLBuffer, not nil"):
        MPS.MPSMatrix.alloc().initWithBuffer_descriptor_(None, descriptor)


@checks("MPSVectorDescriptor", "MPSVector")
def test_vectors(device):
    gpu, buffer = device_named(device), buffer_of(device, np.arange(4, dtype=np.float16))
    descriptor = MPS.MPSVectorDescriptor.vectorDescriptorWithLength_dataType_(3, FLOAT16)
    layout = {"length": 3, "dataType": FLOAT16}
    assert_properties(descriptor, "MPSVectorDescriptor", **layout)

    whole = MPS.MPSVector.alloc().initWithBuffer_descriptor_(buffer, descriptor)
    shifted = MPS.MPSVector.alloc().initWithBuffer_offset_descriptor_(buffer, 2, descriptor)
    own = MPS.MPSVector.alloc().initWithDevice_descriptor_(gpu, descriptor)
    with work(device) as commands:
        own.synchronizeOnCommandBuffer_(commands)

    assert_properties(whole, "MPSVector", device=gpu, data=buffer, **layout)
    assert_properties(shifted, "MPSVector", device=gpu, data=buffer, offset=2, **layout)
    assert bytes(own.data().contents().as_buffer(own.data().length())) == bytes(6)


@checks("MPSImageDescriptor", "MPSImage")
def test_images(device, rng):
    gpu, half = device_named(device), MPS.MPSImageFeatureChannelFormatFloat16
    cls, extents = MPS.MPSImageDescriptor, {"width": 3, "height": 2, "featureChannels": 9}
    assert_properties(cls.new(), "MPSImageDescriptor")
    one = cls.imageDescriptorWithChannelFormat_width_height_featureChannels_(half, 3, 2, 9)
    assert_properties(one, "MPSImageDescriptor", channelFormat=half, **extents)
    two = cls.imageDescriptorWithChannelFormat_width_height_featureChannels_numberOfImages_usage_(
        half, 3, 2, 9, 2, Metal.MTLTextureUsageShaderRead
    )
    image = MPS.MPSImage.alloc().initWithDevice_imageDescriptor_(gpu, two)
    extents |= {"numberOfImages": 2, "featureChannelFormat": half}
    assert_properties(image, "MPSImage", device=gpu, **extents)

    values, planes = normal(rng, 2, 3, 9, dtype="float16"), np.empty((9, 2, 3), np.float16)
    image.writeBytes_dataLayout_imageIndex_(values.tobytes(), HWC, 1)
    first, second = image.batchRepresentation()
    with work(device) as commands:
        image.synchronizeOnCommandBuffer_(commands)
    first.readBytes_dataLayout_imageIndex_(planes, CHW, 0)
    assert not planes.any()
    assert second.readBytes_dataLayout_imageIndex_(planes, CHW, 0) is planes
    assert np.array_equal(planes, values.transpose(2, 0, 1))

    patch, rows = normal(rng, 4, 2, 5, dtype="float16"), bytearray(2 * 64)
    second.writeBytes_dataLayout_bytesPerRow_region_featureChannelInfo_imageIndex_(
        patch, CHW, 10, Metal.MTLRegionMake2D(1, 0, 2, 2), MPS.MPSImageReadWriteParams(4, 4), 0
    )
    image.readBytes_dataLayout_bytesPerRow_region_featureChannelInfo_imageIndex_(
        rows, HWC, 64, ((0, 0, 0), (3, 2, 1)), (0, 9), 1
    )
    values[:, 1:, 4:8] = patch[:, :, :2].transpose(1, 2, 0)
    padded = np.pad(values.reshape(2, 27), [(0, 0), (0, 5)])
    assert rows == padded.tobytes()

    with pytest.raises(sw.ShapeError, match="must have 108 bytes"):
        image.writeBytes_dataLayout_imageIndex_(bytes(107), HWC, 0)
    with pytest.raises(sw.GraphError, match="writable"):
        image.readBytes_dataLayout_imageIndex_(bytes(108), HWC, 0)


def test_structs_are_tuples_whose_fields_can_be_assigned():
    region = Metal.MTLRegion()
    region.origin.y, region.size = 2, Metal.MTLSizeMake(4, 5, 6)

    assert region == ((0, 2, 0), (4, 5, 6)) == Metal.MTLRegionMake3D(0, 2, 0, 4, 5, 6)
    assert Metal.MTLRegion(*region).size.height == region[1][1] == 5
    assert Metal.MTLRegion().origin == Metal.MTLOriginMake(0, 0, 0) != region.origin
    (stretch := Metal.NSMakeRange(1, 2)).length = 3
    assert stretch == (1, 3)
    with pytest.raises(sw.GraphError, match=r"MTLSize is \(width, height, depth\)"):
        Metal.MTLRegion((0, 0, 0), (4, 5))
