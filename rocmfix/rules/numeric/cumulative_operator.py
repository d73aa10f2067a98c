import math

from rocmfix.rules import Builder, Rule, Site, Value, maths, repair, unknown


def product(site: Site, b: Builder) -> Value:
    source = site.input(0)
    axis = int(site.input(1).scalar) % source.rank
    length = source.dim(axis)
    if not length:
        return source
    x = maths.widened(b, source)
    if site.attr("reverse"):
        x = maths.reversed_along(b, x, axis)
    if site.attr("exclusive"):
        ones = b.Expand(b.const(1, x.dtype), b.Shape(b.slice(x, axis, 0, 1)))
        x = maths.shaped_like(b, b.concat([ones, b.slice(x, axis, 0, length - 1)], axis) if length > 1 else ones, x)
    x = maths.prefix_scan(b, x, axis, b.Mul)
    return maths.narrowed(b, maths.reversed_along(b, x, axis) if site.attr("reverse") else x, source.dtype)


def log_sum_exp(site: Site, b: Builder) -> Value:
    source = site.input(0)
    if source.spec and not source.spec.size:
        return source

    def log_add_exp(left: Value, right: Value) -> Value:
        # Two equal infinities have no difference, so equal values go their own way.
        excess = b.Where(maths.equal(b, left, right), math.log(2), b.Log(1 + b.Exp(-b.Abs(left - right))))
        return b.Max(left, right) + excess

    scanned = maths.prefix_scan(b, maths.widened(b, source), site.attr("axis"), log_add_exp)
    return maths.narrowed(b, scanned, source.dtype)


RULE = Rule(
    code="cumulative-operator",
    title="MIGraphX has no CumProd or LogCumSumExp",
    what="Parsing stops with `Unknown operator` at CumProd or LogCumSumExp.",
    why="They came with opsets 26 and 29, and the parser does not know them.",
    releases="Missing through ROCm 7.2.",
    at_export="For positive values, write a cumulative product as `exp(cumsum(log(x)))`.",
    with_rocmfix="""`fix` combines values at distances 1, 2, 4 and so on, which takes log2(length) rounds and holds for
        zeros and negative values too. The axis needs a fixed length.""",
    detect=unknown("CumProd", "LogCumSumExp", message="MIGraphX has no {op}; its only cumulative operator is CumSum."),
    log_pattern=r"Unknown operator: (CumProd|LogCumSumExp)",
    repairs=(
        repair(("CumProd",), product, "multiply at doubling distances"),
        repair(("LogCumSumExp",), log_sum_exp, "add in the log domain at doubling distances"),
    ),
)
