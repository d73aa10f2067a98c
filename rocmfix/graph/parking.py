"""Holds a large model's weights in one temporary file, so that copying the model, or sending it, copies none of them.

A parked tensor is external data. It is still inline as far as the user can tell, and is written so.
"""

import hashlib
import os
import tempfile
import weakref
from collections.abc import Iterable

from onnx import TensorProto

from rocmfix.errors import InputError
from rocmfix.graph import tensors

LEAST_TENSOR_BYTES = 1 << 16
_ALIGNMENT = 64


class Parking:
    """The file has no name, so even a kill leaves nothing of it. It lasts as long as a model refers to it."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._location = f"{tensors.PARKED_PLACE}{os.getpid()}/fd/{self._file.fileno()}"
        self._offsets: dict[str, int] = {}
        self._end = 0

    def take(self, stored: Iterable[TensorProto]) -> None:
        """Equal contents are stored once. A tensor for which the disk has no room stays as it is."""
        for tensor in stored:
            if not tensor.HasField("raw_data") or (size := tensors.stored_bytes(tensor)) <= LEAST_TENSOR_BYTES:
                continue
            data = tensor.raw_data
            if len(data) != size:
                raise InputError(f"the stored tensor '{tensor.name}' is damaged: its data does not fit its shape")
            checksum = hashlib.sha256(data).hexdigest()
            if not tensor.external_data and self._holds(checksum, data):
                tensor.ClearField("raw_data")
                tensors.point(tensor, self._location, self._offsets[checksum])
                tensor.external_data.add(key="checksum", value=checksum)

    def _holds(self, checksum: str, data: bytes) -> bool:
        if checksum not in self._offsets:
            try:
                if os.pwrite(self._file.fileno(), data, self._end) < len(data):
                    return False
            except OSError:
                return False
            self._offsets[checksum] = self._end
            self._end += len(data) + -len(data) % _ALIGNMENT
        return True
