"""Tests, in each run, what a profile's programs assume."""

from __future__ import annotations

from typing import Any, Iterable, Mapping

import numpy as np

from rocmfix.packages.runner.arrays import Tensors
from rocmfix.packages.runner.manifest import TOO_LONG, StoredProfile
from rocmfix.packages.runner.on_device import for_host


class NotServed(Exception):
    """A profile cannot give this run's outputs. The text says why."""

    def __init__(self, reason: str, cause: str | None = None) -> None:
        """`cause` is the same for all runs that are alike, so that a session warns of them once."""
        super().__init__(reason)
        self.cause = cause or reason

    @property
    def may_fit_a_larger_profile(self) -> bool:
        return self.cause == TOO_LONG


def check_limits(profile: StoredProfile, values: Tensors) -> None:
    for name in values:
        if name not in profile.limits or not (array := for_host(values[name])).size:
            continue
        low, high = profile.limits[name]
        with np.errstate(invalid="ignore"):
            ends = array.min(), array.max()
        for value in (np.asarray(each).item() for each in ends):  # Python compares an int with a float exactly
            if not low <= value <= high:
                raise NotServed(
                    f"{name!r} holds {value}, and the package's programs take only {low}..{high} there", f"limit {name}"
                )


def check_flags(profile: StoredProfile, values: Mapping[str, Any], names: Iterable[str]) -> None:
    for name in names:
        if name in profile.overflows and values[name].any():
            raise NotServed(profile.overflows[name])
