"""Metal's enums."""

from stitchwork.objc.bridge.constants import enumerated

CONSTANTS = {
    **enumerated(
        "MTLCommandBufferStatus", "NotEnqueued Enqueued Committed Scheduled Completed Error"
    ),
    **enumerated("MTLStorageMode", "Shared Managed Private"),
    **enumerated("MTLResourceStorageMode", "Shared Managed Private", step=1 << 4),
    **enumerated("MTLResourceCPUCacheMode", "DefaultCache WriteCombined"),
    **enumerated("MTLResourceHazardTrackingMode", "Default Untracked Tracked", step=1 << 8),
    **enumerated("MTLTextureUsage", "Unknown ShaderRead ShaderWrite"),
}
