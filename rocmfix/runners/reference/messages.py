"""What rocmfix and its reference process say to each other."""

from dataclasses import dataclass, field
from typing import Any

from rocmfix.graph import shelf
from rocmfix.graph.tensors import Array, Spec

_BYTES_A_TENSOR = 512


@dataclass(frozen=True)
class NodeError:
    text: str
    rejected: bool
    """The operator is known and its inputs are wrong for it, as against an operator that cannot be run at all."""


class CannotRun(Exception):
    """The reference has no result. `node` is the one that stopped it, where that is known."""

    def __init__(self, error: NodeError, node: int | None = None) -> None:
        super().__init__(error.text)
        self.node, self.error = node, error


@dataclass(frozen=True)
class EvaluateOptions:
    every_tensor: bool = False
    """Give the type of each tensor and the values of the small ones, and not only the outputs."""
    keep_bytes: int = 0
    """The room for larger tensors."""
    optimized: bool = False


@dataclass(kw_only=True)
class EvaluateTask:
    model: bytes
    folder: str
    options: EvaluateOptions
    specs: dict[str, Spec] = field(default_factory=dict)
    """The shapes that inference is sure of."""
    containers: dict[str, bytes] = field(default_factory=dict)
    """The serialized types of sequences, optionals and maps."""
    invalid: set[str] = field(default_factory=set)
    """The names of the nodes that strict inference objects to."""
    signed: set[str] = field(default_factory=set)
    """The int8 tensors."""
    isolate: set[int] = field(default_factory=set)
    no_onnxruntime: set[int] = field(default_factory=set)
    skip: dict[int, NodeError] = field(default_factory=dict)


@dataclass
class Evaluation:
    specs: dict[str, Spec] = field(default_factory=dict)
    arrays: dict[str, Array] = field(default_factory=dict)
    containers: dict[str, Any] = field(default_factory=dict)
    """Values that are not tensors. Only outputs keep their contents."""
    errors: dict[int, NodeError] = field(default_factory=dict)
    peaks: dict[str, float] = field(default_factory=dict)
    """The largest magnitude in each tensor, where every one is asked for."""
    without_onnxruntime: set[int] = field(default_factory=set)
    """The nodes that only onnx.reference could run."""
    made_up: set[str] = field(default_factory=set)

    @property
    def size(self) -> int:
        """What it counts as in a cache."""
        return shelf.burden(each.nbytes for each in self.arrays.values()) + _BYTES_A_TENSOR * (len(self.specs) + 1)
