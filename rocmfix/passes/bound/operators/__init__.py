"""One handler for each family of operators. It gives the outputs' true sizes, and keeps the padding out of them."""

from rocmfix.passes.bound.operators import (
    branches,
    indexing,
    movement,
    pointwise,
    products,
    recurrent,
    reductions,
    reshape,
    resize,
    selection,
    suppression,
    vendor,
    windows,
)

_FAMILIES = (
    branches, indexing, movement, pointwise, products, recurrent, reductions, reshape, resize, selection, suppression,
    vendor, windows,
)  # fmt: skip
HANDLERS = {name: handler for each in _FAMILIES for name, handler in each.HANDLERS.items()}
