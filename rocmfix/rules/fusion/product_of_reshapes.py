import math

from rocmfix.graph.operator_classes import RESHAPES
from rocmfix.rules import Builder, Refusal, Rule, Site, Value, is_op, precaution
from rocmfix.rules.barriers import lightest, with_inputs
from rocmfix.rules.fusion._neighbours import maker
from rocmfix.rules.hazard import pattern_detector, predictor
from rocmfix.rules.shapes.layout import sizes


def _before_reshape(site: Site, value: Value, summed_axis: int) -> tuple[int, ...] | None:
    """Its shape before a Reshape that leaves the same size on the axis that is summed."""
    first, has_reshape = value, False
    while (source := maker(site, first)) and is_op(source, *RESHAPES):
        first, has_reshape = source.input(0), has_reshape or source.op_type in ("Reshape", "Flatten")
    before, after = sizes(first), sizes(value)
    if not (has_reshape and before and after) or before == after or min(len(before), len(after)) < 2:
        return None
    return before if before[summed_axis] == after[summed_axis] else None


def _fault(site: Site) -> str | None:
    left, right, result = sizes(site.input(0)), sizes(site.input(1)), sizes(site.output())
    rows, columns = _before_reshape(site, site.input(0), -1), _before_reshape(site, site.input(1), -2)
    if not (left and right and result and columns):
        return None
    if rows and rows[:-2] == columns[:-2] and result[:-2] in (left[:-2], right[:-2]):
        if math.prod(rows[:-1]) * columns[-1] != math.prod(result):
            return "The optimizer moves both Reshapes after the product, though they split its rows and columns."
    elif not rows and len(left) == 2 and columns[-1] != right[-1]:
        return "The optimizer moves the Reshape after the product, though it changes the columns that are multiplied."
    return None


def rewrite(site: Site, b: Builder) -> list[Value]:
    """Moving the first input's Reshape alone is right, because that leaves each row whole."""
    second = site.input(1)
    source = maker(site, second)
    if not (source and is_op(source, *RESHAPES)):
        raise Refusal
    return with_inputs(site, b, {second.name: lightest(b, second)})


RULE = Rule(
    code="product-of-reshapes",
    title="A MatMul reads a Reshape that changes its columns",
    what="Compiling stops with `Wrong number of elements for reshape`, or the numbers are wrong with no message.",
    why="""`simplify_reshapes` multiplies the tensors as they were before the Reshapes, and reshapes the result. It
        checks only the summed axis and the batch axes before the Reshapes. That is wrong where the Reshapes move rows
        or columns into the batch.""",
    releases="Seen on 7.1.1, on the simulator.",
    at_export="Put a pointwise operator, such as the attention scale, between the second Reshape and the MatMul.",
    with_rocmfix="`rocmfix fix` puts a barrier between the MatMul and the Reshape of its second input.",
    detect=pattern_detector(("MatMul",), _fault),
    predict=predictor(("MatMul",), _fault, in_gpu_pipeline=False),
    repairs=(precaution(("MatMul",), rewrite, "keep the Reshapes before it"),),
    spans_nodes=True,
    is_sure_on_a_gpu=True,
)
