from itertools import combinations

import numpy as np

from rocmfix.rules import Builder, Refusal, Rule, Site, Value, maths, repair, unknown

_LARGEST_SIDE = 8


def rewrite(site: Site, b: Builder) -> Value:
    """Row by row, the minors of the rows so far for every choice of columns."""
    source = site.input(0)
    side, axis = source.dim(-1), source.rank - 2
    if side > _LARGEST_SIDE:
        raise Refusal(
            f"the matrices are {side}×{side}, and expansion by minors is practical only up to "
            f"{_LARGEST_SIDE}×{_LARGEST_SIDE}; compute the determinant outside the model"
        )
    if not side:
        return maths.filled(b, source.shape[:-2], 1, source.dtype)
    x = maths.widened(b, source)
    rows = [b.Squeeze(b.slice(x, axis, row, row + 1), axes=[axis]) for row in range(side)]
    minors = rows[0]
    for row in range(1, side):
        place = {columns: index for index, columns in enumerate(combinations(range(side), row))}
        choices = list(combinations(range(side), row + 1))
        others = [[place[columns[:k] + columns[k + 1 :]] for k in range(row + 1)] for columns in choices]
        terms = b.Gather(rows[row], np.array(choices), axis=axis) * b.Gather(minors, np.array(others), axis=axis)
        minors = b.ReduceSum(terms * (-1.0) ** (row + np.arange(row + 1)), axes=[axis + 1], keepdims=0)
    return maths.narrowed(b, b.Squeeze(minors, axes=[axis]), source.dtype)


RULE = Rule(
    code="determinant",
    title="MIGraphX has no Det",
    what="Parsing stops with `Unknown operator: Det`.",
    why="MIGraphX has no matrix factorisation to build it on.",
    releases="Missing through ROCm 7.2.",
    at_export="Compute the determinant outside the model, or write out its formula for a small matrix.",
    with_rocmfix=f"`fix` expands by minors, for matrices up to {_LARGEST_SIDE}×{_LARGEST_SIDE} and any batch.",
    detect=unknown("Det", message="MIGraphX has no Det, nor any matrix factorisation."),
    log_pattern=r"Unknown operator: Det\b",
    repairs=(repair(("Det",), rewrite, "expand by minors"),),
)
