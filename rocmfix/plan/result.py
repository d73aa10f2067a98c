"""What planning comes to."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from rocmfix.graph.chunks import Chunking
from rocmfix.graph.interval import Interval
from rocmfix.graph.tensors import Feeds
from rocmfix.inputs.request import Request
from rocmfix.passes.bound.passes import Bounded
from rocmfix.passes.draft import Draft
from rocmfix.passes.split import Halves
from rocmfix.plan.parts.placed import Placed
from rocmfix.plan.parts.refusals import Reasons
from rocmfix.plan.policy import Policy
from rocmfix.verify.sample import Sample


@dataclass(frozen=True)
class Plan:
    policy: Policy
    request: Request
    """The user's model, with its inputs pinned and its outputs chosen."""
    draft: Draft
    """The model as one file, and all that the report will say."""
    bounded: Bounded | None = None
    halves: Halves | None = None

    # The rest is for a package.
    hosted: Reasons = field(default_factory=dict)
    """The nodes that are known to belong on the host before MIGraphX is asked."""
    parts: Sequence[Placed] = ()
    samples: Sequence[Sample] = ()
    """The original's inputs to verify the package on."""
    limits: Mapping[str, Interval] = field(default_factory=dict)
    """The values that the parts take, for inputs of the model and outputs of parts. Each run tests them."""
    flags: Mapping[str, str | None] = field(default_factory=dict)
    """Outputs that are not 0 in a run that the parts cannot serve, each with the reason. None is a tensor too long."""
    empty_outputs: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    """The outputs that never have elements, with their shapes. No part gives them."""
    pinned: Feeds = field(default_factory=dict)
    """For one branch of a merged decoder: the input that chooses it. `request` then has that branch as its model."""
    least_shares: Mapping[str, float] = field(default_factory=dict)
    """By size input: the part of the arithmetic that is needed when that size is at its least."""
    chunking: Chunking | None = None
    """How a decoder's longer prompts run."""
    chunked_samples: Sequence[Sample] = ()
