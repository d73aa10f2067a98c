import numpy as np

from rocmfix.rules import Builder, Refusal, Rule, Site, Value, repair, unknown
from rocmfix.rules.imaging._axes import along, check_table


def add_scaled_lines(site: Site, b: Builder) -> Value:
    theta, sizes = site.input(0), site.input(1).array.tolist()[2:]
    rank = len(sizes)
    if theta.rank != 3 or (theta.dim(1), theta.dim(2)) != (rank, rank + 1):
        raise Refusal("its theta does not fit the number of spatial axes in size")
    columns = b.Unsqueeze(b.transpose(theta, [0, 2, 1]), axes=list(range(2, rank + 1)))
    grid = b.slice(columns, 1, rank, rank + 1)
    for at, size in enumerate(sizes):
        check_table(size)
        line = np.linspace(-1, 1, size) if site.attr("align_corners") else (2 * np.arange(size) + 1) / size - 1
        # theta lists the innermost axis first.
        grid = grid + b.slice(columns, 1, rank - 1 - at, rank - at) * along(line, at + 1, rank + 2)
    return grid


RULE = Rule(
    code="affine-grid",
    title="MIGraphX has no AffineGrid",
    what="The parser stops with `Unknown operator: AffineGrid`.",
    why="The operator is not implemented. Its function body branches on the rank and builds the whole base grid.",
    releases="Every release up to ROCm 7.2.",
    at_export="Multiply a constant base grid by theta with `matmul`.",
    with_rocmfix="`fix` scales one line of coordinates for each axis by theta, and adds them. `size` must be constant.",
    detect=unknown("AffineGrid"),
    log_pattern=r"Unknown operator: AffineGrid\b",
    repairs=(repair(("AffineGrid",), add_scaled_lines, "scale a line of coordinates for each axis, and add them"),),
)
