"""Gives a reproducer small data files of its own, spelled as the model's external data was."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass

from onnx import TensorProto

from rocmfix.graph import tensors

_KNOWN_KEYS = ("location", "offset", "length", "checksum", "basepath")
_FILLER = b"\x3e\x3f\x40\x41"


@dataclass(frozen=True)
class Spelling:
    keys: tuple[str, ...]
    offset_share: float
    """The offset as a multiple of the length. A reader that swaps the two cares which is larger."""

    @classmethod
    def of(cls, tensor: TensorProto) -> Spelling:
        offset, length = tensors.external_place(tensor)[1], tensors.stored_bytes(tensor)
        keys = tuple(entry.key if entry.key in _KNOWN_KEYS else "other" for entry in tensor.external_data)
        return cls(keys, 0 if not offset else 0.5 if offset < length else 1 if offset == length else 2)

    def move_out(self, tensor: TensorProto, location: str, *, padded: bool) -> bytes:
        """Returns the file. In a `padded` one, a misread finds wrong numbers rather than the end."""
        length = len(tensor.raw_data)
        offset = int(length * self.offset_share)
        filler = _FILLER * (length // 2 + 1)
        data = filler[:offset] + tensor.raw_data + (filler if padded else b"")
        values = {"location": location, "offset": offset, "length": length, "checksum": hashlib.sha1(data).hexdigest()}
        for key in self.keys:
            tensor.external_data.add(key=key, value=str(values.get(key, "")))
        tensor.ClearField("raw_data")
        tensor.data_location = TensorProto.EXTERNAL
        return data
