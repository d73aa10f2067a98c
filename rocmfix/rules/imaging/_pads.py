"""What a Pad node adds, in any opset's spelling."""

import numpy as np

from rocmfix.graph.tensors import Array
from rocmfix.rules import Refusal, Site


def pads_of(site: Site) -> tuple[list[int], list[int]]:
    """Before and after, for every axis."""
    rank = site.input(0).rank
    given, axes = np.array(site.listed("pads", 1)), np.array(site.listed("axes", 3) or range(rank), int)
    if given.size != 2 * axes.size or ((axes < -rank) | (axes >= rank)).any():
        raise Refusal("its pads do not have a start and an end for each axis")
    pads = np.zeros((2, rank), np.int64)
    pads[:, axes] = given.reshape(2, -1)
    return pads[0].tolist(), pads[1].tolist()


def fill_of(site: Site) -> Array | None:
    """The constant to pad with, or None if it is known only at run time."""
    value = site.optional(2)
    if value is None or value.shape == (0,):
        return np.array(site.attr("value", 0), site.input(0).dtype)
    return None if value.constant is None else value.constant.reshape(())
