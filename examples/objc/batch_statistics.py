"""Find a batch's mean and variance with an MPS kernel that has been archived and restored.

python -m stitchwork.objc examples/objc/batch_statistics.py
"""

import Foundation
import Metal
import MetalPerformanceShaders as MPS
import numpy as np

IMAGES, SIDE, CHANNELS = 8, 32, 3
BORDER = 4


class Parameters(Foundation.NSObject):
    """A data source. Nil stands for a gamma and a variance of 1, and a beta and a mean of 0."""

    def numberOfFeatureChannels(self):
        return CHANNELS

    def gamma(self):
        return None

    beta = mean = variance = gamma

    def label(self):
        return "identity"

    def load(self):
        return True

    def purge(self):
        pass


def image_of(device, pixels):
    descriptor = (
        MPS.MPSImageDescriptor.imageDescriptorWithChannelFormat_width_height_featureChannels_(
            MPS.MPSImageFeatureChannelFormatFloat32, SIDE, SIDE, CHANNELS
        )
    )
    image = MPS.MPSImage.alloc().initWithDevice_imageDescriptor_(device, descriptor)
    image.writeBytes_dataLayout_imageIndex_(
        pixels, MPS.MPSDataLayoutHeightxWidthxFeatureChannels, 0
    )
    return image


def archived_kernel(device):
    """One that leaves out each image's border."""
    kernel = MPS.MPSCNNBatchNormalizationStatistics.alloc().initWithDevice_(device)
    kernel.setLabel_("without the border")
    kernel.setOffset_(MPS.MPSOffset(BORDER, BORDER, 0))
    kernel.setClipRect_(Metal.MTLRegionMake2D(0, 0, SIDE - 2 * BORDER, SIDE - 2 * BORDER))
    archive = Foundation.NSKeyedArchiver.archivedDataWithRootObject_requiringSecureCoding_error_
    data, error = archive(kernel, True, None)
    if error:
        raise SystemExit(error.localizedDescription())
    return data


def main():
    device = Metal.MTLCreateSystemDefaultDevice()
    data = archived_kernel(device)
    statistics, error = MPS.MPSKeyedUnarchiver.unarchivedObjectOfClass_fromData_device_error_(
        MPS.MPSCNNBatchNormalizationStatistics, data, device, None
    )
    if error:
        raise SystemExit(error.localizedDescription())
    print(f"Restored {statistics.label()!r} on {device.name()} from {data.length()} bytes")

    rng = np.random.default_rng(0)
    pixels = rng.normal([0, 10, 1000], [1, 2, 3], (IMAGES, SIDE, SIDE, CHANNELS)).astype(np.float32)
    batch = [image_of(device, x) for x in pixels]
    norm = MPS.MPSCNNBatchNormalization.alloc().initWithDevice_dataSource_(device, Parameters.new())
    state = norm.resultStateForSourceImage_sourceStates_destinationImage_(batch[0], None, batch[0])

    commands = device.newCommandQueue().commandBuffer()
    statistics.encodeBatchToCommandBuffer_sourceImages_batchNormalizationState_(
        commands, batch, state
    )
    state.synchronizeOnCommandBuffer_(commands)
    commands.commit()
    commands.waitUntilCompleted()

    inner = pixels[:, BORDER:-BORDER, BORDER:-BORDER].reshape(-1, CHANNELS).astype(np.float64)
    for name, buffer, expected in [
        ("mean", state.mean(), inner.mean(axis=0)),
        ("variance", state.variance(), inner.var(axis=0)),
    ]:
        found = np.frombuffer(buffer.contents().as_buffer(buffer.length()), np.float32)
        print(
            f"{name:8}",
            *(f"{x:10.4f}" for x in found),
            "  NumPy:",
            *(f"{x:10.4f}" for x in expected),
        )


if __name__ == "__main__":
    main()
