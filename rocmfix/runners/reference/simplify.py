"""Calls onnxsim. Imported only in the child process."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import onnxsim
from onnx import ModelProto

from rocmfix.graph import protos, tensors


def simplify(_announce: Callable[[Any], None], model: bytes, options: dict[str, Any], result: str) -> None:
    """The weights come as parked tensors, and the result goes to a file."""
    proto = ModelProto.FromString(model)
    for tensor in protos.all_tensors(proto):
        tensors.inline(tensor, Path())
    # Its own verdict is ignored: it says True for impossible sizes, and tests with all-zero integers.
    simplified, _ = onnxsim.simplify(proto, **options)
    Path(result).write_bytes(simplified.SerializeToString())
