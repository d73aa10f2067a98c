"""What a Pad node adds, in any opset's spelling."""

import numpy as np

from rocmfix.graph.tensors import Array
from rocmfix.rules import Refusal, Site


def pads_of(site: Site) -> tuple[list[int], list[int]]:
    """Before and after, for every axis."""
    rank, listed = site.input(0).rank, site.optional(3)
    given = np.asarray(site.given["pads"] if "pads" in site.given else site.input(1).array)
    axes = listed.array.ravel() if listed else np.arange(rank)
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
