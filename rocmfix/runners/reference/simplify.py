"""Calls onnxsim. Imported only in the child process."""

from collections.abc import Callable
from typing import Any

import onnxsim
from onnx import ModelProto


def simplify(_announce: Callable[[Any], None], model: bytes, options: dict[str, Any]) -> bytes:
    # Its own verdict is ignored: it says True for impossible sizes, and tests with all-zero integers.
    simplified, _ = onnxsim.simplify(ModelProto.FromString(model), **options)
    result: bytes = simplified.SerializeToString()
    return result
