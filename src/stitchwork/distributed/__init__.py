"""Data-parallel training: the same program in several processes, which `mpirun` starts.

Import it before anything is compiled. That starts MPI, and gives this rank its share of the
machine. The names in this module are public, and its submodules are private.
"""

from stitchwork.distributed.batches import all_gather, batch_mean, batch_norm_training
from stitchwork.distributed.buckets import average_gradients
from stitchwork.ops.collectives import Reduction, all_reduce, broadcast
from stitchwork.storage.world import world as _world

__all__ = [
    "Reduction",
    "all_gather",
    "all_reduce",
    "average_gradients",
    "batch_mean",
    "batch_norm_training",
    "broadcast",
    "rank",
    "size",
]

_world()


def rank() -> int:
    """The number of this process, from 0."""
    return _world().rank


def size() -> int:
    """How many processes the job has. Without a launcher it is 1."""
    return _world().size
