"""The exceptions Stitchwork raises."""


class StitchworkError(Exception):
    """Base class of every error that Stitchwork raises on purpose."""


class GraphError(StitchworkError, ValueError):
    """An op or a graph was put together wrongly."""

    def __init__(self, rule: str, message: str | None = None) -> None:
        super().__init__(message or rule)
        # Kept apart so that an enclosing op can report the broken rule under its own name.
        self._rule = rule


class ShapeError(GraphError):
    """An operand's shape, or an axis, does not fit the op."""


class DTypeError(GraphError, TypeError):
    """An operand's element type does not fit the op."""


class FeedError(StitchworkError, ValueError):
    """A value given to a run is missing or does not fit its placeholder."""


class NaNError(StitchworkError, FloatingPointError):
    """A run of an executable that was compiled with `debug_nans` has met a NaN."""


class PackageError(StitchworkError):
    """A package cannot be written, or a file cannot be read as one."""


class OnnxError(StitchworkError):
    """A file cannot be read as an ONNX model, or the model cannot be imported."""


class CommandBufferError(StitchworkError, RuntimeError):
    """A command buffer was used out of turn, or a wait for it could never end."""


class DeviceError(StitchworkError, RuntimeError):
    """A device is unknown or unusable, or has failed."""


class DistributedError(StitchworkError, RuntimeError):
    """The ranks of a job cannot reach each other, or are out of step."""


class OutOfMemoryError(DeviceError, MemoryError):
    """A device could not provide the memory that a run needs."""
