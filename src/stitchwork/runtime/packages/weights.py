"""Constants and variables on their way into a package, and out of it."""

from __future__ import annotations

import copy
import math
import os
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from typing import Any, NamedTuple, TypeVar
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from stitchwork.errors import PackageError
from stitchwork.graph.graph import Graph
from stitchwork.graph.sources import constant_values
from stitchwork.graph.tensor import Tensor, Variable
from stitchwork.graph.types import TensorType
from stitchwork.loops.dtypes import DType
from stitchwork.runtime.packages.container import Reader, Writer
from stitchwork.runtime.packages.encoding import stored_name
from stitchwork.runtime.packages.limits import check_memory
from stitchwork.runtime.packages.manifest import Record
from stitchwork.runtime.packages.values import decode_type, encode_type, text
from stitchwork.storage.cell import Cell, VariableCell
from stitchwork.storage.locks import holding
from stitchwork.storage.threads import map_in_pool

Key = TypeVar("Key")
AnyCell = TypeVar("AnyCell", bound=Cell)

_READERS = 4
"""Threads that read and check weights. Each holds a second copy of the one that it is at."""

_identities: WeakKeyDictionary[VariableCell, str] = WeakKeyDictionary()
"""What tells that two entries have a variable in common, whichever processes saved them."""


def described(x: Tensor) -> Record:
    return {"name": stored_name(x), **encode_type(x.type.declared)}


def store_constants(constants: Sequence[Tensor], writer: Writer) -> list[Record]:
    return [described(x) | {"data": writer.add(np.asarray(constant_values(x)))} for x in constants]


def store_variables(variables: Sequence[Variable], writer: Writer) -> list[Record]:
    """Their values at one moment between runs."""
    with holding({x._cell.lock for x in variables}):
        values = [np.array(x._cell.array) for x in variables]
    records: dict[str, Record] = {}
    for x, value in zip(variables, values, strict=True):
        identity = _identities.setdefault(x._cell, os.urandom(16).hex())
        if identity in records:  # One stored variable was loaded twice, and is now two.
            identity = _identities[x._cell] = os.urandom(16).hex()
        records[identity] = described(x) | {"data": writer.add(value), "id": identity}
    return list(records.values())


class _Stored(NamedTuple):
    data: str
    dtype: DType
    shape: tuple[int, ...]

    @staticmethod
    def of(record: Record) -> _Stored:
        type = TensorType.of(decode_type(record))
        if not type.is_static:
            raise PackageError(f"it is malformed: a weight cannot be a {type}")
        return _Stored(text(record["data"]), type.dtype, tuple(map(int, type.extents)))

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


def load_weights(
    package: Reader, entries: Sequence[Record], graph: Graph
) -> list[tuple[list[Variable], list[Cell]]]:
    """Each entry's variables and constants. A shared variable has its value in the last entry."""
    latest = {text(x["id"]): _Stored.of(x) for entry in entries for x in entry["variables"]}
    fixed = {x: x for entry in entries for x in map(_Stored.of, entry["constants"])}
    check_memory(sum(x.nbytes for x in [*latest.values(), *fixed]))

    constants = _read(package, fixed, Cell)
    cells = _read(package, latest, lambda values, _: VariableCell(values, graph._lock))
    _identities.update({cell: identity for identity, cell in cells.items()})
    order = _creation_order([[x["id"] for x in entry["variables"]] for entry in entries])
    variables = {identity: graph._variable(cells[identity], None) for identity in order}
    # Equal constants share memory but not a cell, or the compiler would merge them, and might
    # round otherwise than it did for the graph that was saved.
    return [
        (
            [variables[x["id"]] for x in entry["variables"]],
            [copy.copy(constants[_Stored.of(x)]) for x in entry["constants"]],
        )
        for entry in entries
    ]


def _read(
    package: Reader,
    weights: Mapping[Key, _Stored],
    new_cell: Callable[[NDArray[Any], str], AnyCell],
) -> dict[Key, AnyCell]:
    def read(key: Key) -> AnyCell:
        data, dtype, shape = weights[key]
        return new_cell(package.array(data, dtype.numpy, shape), data)

    # With the largest first, later cells take up the memory that their copies have freed.
    keys = sorted(weights, key=lambda key: -weights[key].nbytes)
    with ThreadPoolExecutor(_READERS) as pool:
        return dict(zip(keys, map_in_pool(pool, read, keys), strict=True))


def _creation_order(orders: Sequence[Sequence[str]]) -> list[str]:
    """An order of all variables that agrees with each entry's, if there is one."""
    listed = list(dict.fromkeys(identity for order in orders for identity in order))
    sorter = TopologicalSorter[str](dict.fromkeys(listed, ()))
    for earlier, later in (pair for order in orders for pair in pairwise(order)):
        sorter.add(later, earlier)
    try:
        return list(sorter.static_order())
    except CycleError:
        return listed
