"""A bound for the lengths that data decides, such as the frames of a spoken sentence."""

from rocmfix.graph import data_dependence, infer
from rocmfix.graph.model import Model
from rocmfix.graph.operator_classes import CONVOLUTIONS, PRODUCTS, RECURRENT
from rocmfix.inputs.choice.probes import Attempt
from rocmfix.inputs.request import Request
from rocmfix.inputs.sizes import bind

_FRAMES_A_TOKEN = 4
_LAYERS = {*CONVOLUTIONS, *PRODUCTS, *RECURRENT}


def needed_bound(attempt: Attempt) -> int | None:
    """None for a model that needs no --max-length. A predicted length is longer for real data than for a sample."""
    model, lengths = attempt.model, _lengths(attempt)
    if not lengths:
        return None
    longest = max(lengths.values())
    sources = model.ancestors(lengths, through=lambda name: name not in model.constants)
    if not any(model.nodes[index].op_type in _LAYERS for index in sources):
        return longest
    tokens = max(attempt.point.values(), default=1)
    return 1 << (max(2 * longest, _FRAMES_A_TOKEN * tokens) - 1).bit_length()


def headroom(attempt: Attempt) -> float:
    """How much more work the bound allows than the sample did."""
    bound = needed_bound(attempt)
    return 1 if bound is None else bound / max(_lengths(attempt).values())


def predicts_lengths(request: Request) -> bool:
    return bool(_unbounded_ranges(bind(request.model, request.sizes.filled())))


def _unbounded_ranges(model: Model) -> list[int]:
    """Each Range that data ends and that layers follow."""
    layers = [index for index, node in enumerate(model.nodes) if node.op_type in _LAYERS]
    ranges = [index for index in model.ancestors(layers) if model.nodes[index].op_type == "Range"]
    roots = data_dependence.analyse(model, infer.infer(model)).roots if ranges else {}
    return [index for index in ranges if index in roots]


def _lengths(attempt: Attempt) -> dict[int, int]:
    model = attempt.model
    return {index: max((1, *attempt.shape_of(model.writes[index][0]))) for index in _unbounded_ranges(model)}
