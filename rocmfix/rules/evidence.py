"""What the run that showed a fault says of its cause. Only for `detect`: a rewrite must hold for every input."""

import math

import numpy as np

from rocmfix.graph.tensors import Array
from rocmfix.rules.builder import Value
from rocmfix.rules.rule import Symptom
from rocmfix.rules.site import Site


def sample_of(site: Site, value: Value) -> Array | None:
    """The numbers that the tensor held, as float64."""
    seen = site.facts.values.array(value.name)
    return None if seen is None else seen.astype(np.float64)


def reaches(site: Site, value: Value, size: float) -> bool:
    """Whether the tensor held a number that far from zero."""
    seen = sample_of(site, value)
    return seen is not None and bool((np.abs(seen) >= size).any())


def leaves_range(symptom: Symptom) -> bool:
    """Whether a wrong element is NaN or infinite on one side."""
    return symptom.difference is not None and symptom.difference.max_abs == math.inf
