"""What rocmfix and its reference process say to each other."""

from dataclasses import dataclass, field
from typing import Any

from rocmfix.graph.tensors import Array, Feeds, Spec


@dataclass(frozen=True)
class NodeError:
    text: str
    rejected: bool
    """The operator is known and its inputs are wrong for it, as against an operator that cannot be run at all."""


@dataclass(kw_only=True)
class Request:
    model: bytes
    weights: Feeds
    """Large initializers, which `model` leaves out: protobuf would copy them several times over."""
    folder: str
    samples: list[Feeds]
    every_tensor: bool
    keep_bytes: int = 0
    optimized: bool = False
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
    """The largest magnitude in each tensor, where large ones are kept."""
    without_onnxruntime: set[int] = field(default_factory=set)
    """The nodes that only onnx.reference could run."""
    made_up: set[str] = field(default_factory=set)
