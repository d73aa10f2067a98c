"""What a plan may do to a model. Each command is one policy."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum

from rocmfix.diagnose.attempt import Depth
from rocmfix.inputs.settings import Assignments


class Goal(Enum):
    """Each goes on from the one before. Its value is the command that has it."""

    AS_IT_IS = "check"
    STATIC = "freeze"
    REPAIRED = "fix"
    PACKAGE = "deploy"


@dataclass(frozen=True)
class Policy:
    goal: Goal
    pin: Assignments = ()
    fp16: bool = False
    allow_approximate: bool = False
    keep_dynamic: bool = False
    strict: bool = False
    """Whether warnings count as errors."""
    keeps_layers_on_device: bool = False
    """Whether convolutions and products, or else the heaviest node, stay on MIGraphX, whatever their copies cost."""
    prefers_loops: bool = False
    """Whether a long recurrent layer becomes a Loop."""
    cut_at: Sequence[str] = ()
    """The tensors that end the model. The rest becomes its tail."""
    depth: Depth = "full"
    """How far a model is examined. One that is repaired is always examined in full."""
