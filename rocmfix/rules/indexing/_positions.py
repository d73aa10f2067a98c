"""Index arithmetic that several rewrites share."""

import numpy as np

from rocmfix.graph.tensors import Array


def along(axis: int, size: int, rank: int) -> Array:
    """0, 1, … along one axis of a tensor of that rank, ready to broadcast."""
    return np.arange(size, dtype=np.int64).reshape([size if each == axis else 1 for each in range(rank)])
