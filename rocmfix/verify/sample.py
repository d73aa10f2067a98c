"""One set of inputs for a model."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from rocmfix.graph import shelf
from rocmfix.graph.tensors import Feeds


@dataclass(frozen=True, eq=False)
class Sample:
    words: str
    """How it differs from the first sample. They follow "It shows", as in "when the values of 'x' are zero"."""
    feeds: Feeds
    is_extreme: bool = False
    """It leaves the first sample's range, so it may also leave the model's domain."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "feeds", shelf.put_all(self.feeds))

    @classmethod
    def first(cls, feeds: Feeds) -> Sample:
        """The user's own, or the one that is made up in its place."""
        return cls("on the sample", feeds)

    def of(self, names: Iterable[str]) -> Sample:
        """For a piece of the model, which has these inputs."""
        return replace(self, feeds={name: self.feeds[name] for name in names})


@dataclass(frozen=True)
class Samples:
    """All that one model is tried on."""

    first: Feeds
    true_sizes: Sequence[Sample] = ()
    """The user's other samples. For a bounded model also other true sizes, all in the same padded shapes."""
    suite: Sequence[Sample] | None = None
    """Other values, once they are made. For a part of a model, what reaches it on the whole model's suite."""
    resized: Sequence[Feeds] | None = None
    """Set for a model that must stay dynamic: inputs of other shapes."""

    @property
    def others(self) -> list[Sample]:
        """What the model is tried on once it is right on the first. They all have its shapes."""
        return [*self.true_sizes, *(self.suite or ())]

    def of(self, names: Iterable[str]) -> Samples:
        """For a part of the model, which has these inputs."""
        first = {name: self.first[name] for name in names}
        suite = without_repeats(first, [each.of(first) for each in self.suite or ()])
        return Samples(first, [each.of(first) for each in self.true_sizes], suite)


def without_repeats(first: Feeds, samples: Iterable[Sample]) -> list[Sample]:
    """Those that differ from the first sample, and from each other."""
    kept: list[Sample] = []
    for sample in samples:
        if not any(_are_equal(sample.feeds, other) for other in (first, *(each.feeds for each in kept))):
            kept.append(sample)
    return kept


def _are_equal(feeds: Feeds, other: Feeds) -> bool:
    are_equal = all(array is other[name] or np.array_equal(array, other[name]) for name, array in feeds.items())
    shelf.let_go()
    return are_equal
