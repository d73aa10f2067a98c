"""A failure that comes before MIGraphX."""

from dataclasses import dataclass

from rocmfix.runners.migraphx.outcome import Failure


@dataclass(frozen=True)
class Rejection(Failure):
    """The provider would not give a node to MIGraphX, or not in a form that it can read."""
