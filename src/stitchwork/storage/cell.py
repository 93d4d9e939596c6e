"""The storage behind constants and variables."""

from __future__ import annotations

import hashlib
import threading
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray

from stitchwork.storage.array import Array, address_of, memory_on, overwrite, upload
from stitchwork.storage.device import Device
from stitchwork.storage.host import HOST


class Cell:
    """A constant's value. It stays on the host; a device has a copy while some plan uses one."""

    def __init__(self, value: NDArray[Any], digest: str | None = None) -> None:
        self.array, self._digest = upload(value), digest
        self._copies: WeakValueDictionary[Device, Array] = WeakValueDictionary()
        self._copies[HOST] = self.array

    @property
    def digest(self) -> str:
        """Of its bytes. Only equal bytes have equal digests."""
        if self._digest is None:
            self._digest = hashlib.sha256(
                HOST.read(address_of(self.array), self.array.nbytes).data
            ).hexdigest()
        return self._digest

    def on(self, device: Device) -> Array:
        array = self._copies.get(device)
        if array is None:
            array = self._copies[device] = upload(np.asarray(self.array), device)
        return array


class VariableCell(Cell):
    """A variable's one value, which moves to the device that runs. Use it under `lock`."""

    def __init__(self, value: NDArray[Any], lock: threading.RLock) -> None:
        self.array = upload(value)
        self.lock = lock
        self.version = 0
        """Rises with every write, so that what was derived from the value can tell."""

    def on(self, device: Device) -> Array:
        if memory_on(self.array, device) is None:
            self.array = upload(np.asarray(self.array), device)
        return self.array

    def get(self) -> NDArray[Any]:
        with self.lock:
            values = np.array(self.array)
        values.flags.writeable = False  # Changing the copy would look like changing the variable.
        return values

    def set(self, value: NDArray[Any]) -> None:
        with self.lock:
            overwrite(self.array, value)
            self.version += 1
