import math

import numpy as np

from rocmfix.graph.operator_classes import SELECTORS
from rocmfix.rules import Builder, Refusal, Remedy, Repair, Rule, Site, Symptom, Value
from rocmfix.rules.builder import ON_THE_HOST
from rocmfix.rules.shapes import _masking, _sources
from rocmfix.rules.shapes.layout import sizes
from rocmfix.rules.shapes.non_constant_argument import has_fixed_length

_PADDING = {
    "NonZero": "MIGraphX pads it with zeros to one column for each input element",
    "NonMaxSuppression": "MIGraphX pads it with rows of zeros",
}


def detect(symptom: Symptom) -> str | None:
    site = symptom.site
    arguments = _sources.run_time_arguments(site)
    if not arguments or not _sources.is_about_size(symptom):
        return None
    if site.op_type in SELECTORS:
        cause = "the data"
    else:
        sources = _sources.trace(site, list(arguments))
        if not sources.is_data or has_fixed_length(site) or symptom.differs_in("values"):
            return None
        name, formal = next(iter(arguments.items()))
        cause = f"the data: its {formal} ('{name}') is computed by the network from {sources.listed}"
    padding = f" ({_PADDING[site.op_type]})" if site.op_type in _PADDING and symptom.difference else ""
    return (
        f"The length of its output depends on {cause}. MIGraphX needs a fixed length{padding}. "
        f"With --max-length, `rocmfix fix` bounds it. Otherwise {ON_THE_HOST}."
    )


def unique_of_one(site: Site, b: Builder) -> list[Value]:
    """As in a decoder's step, which has one token."""
    x, axis = site.input(0), site.attr("axis")
    shape = sizes(x)
    if shape is None or (math.prod(shape) if axis is None else shape[axis]) != 1:
        raise Refusal
    return [b.reshape(x, [1]) if axis is None else x, *(b.const([each], np.int64) for each in (0, 0, 1))]


def unique_on_first_axis(site: Site, b: Builder) -> list[Value]:
    x, axis = site.input(0), site.attr("axis")
    if not axis:
        raise Refusal(f"its length depends on the data; {ON_THE_HOST}", Remedy.OTHER_FLAGS)
    axis %= x.rank
    order = [axis, *(each for each in range(x.rank) if each != axis)]
    found, *others = b.multi("Unique", len(site.node.output), b.transpose(x, order), axis=0, sorted=site.attr("sorted"))
    return [b.transpose(found, [order.index(each) for each in range(x.rank)]), *others]


RULE = Rule(
    code="data-dependent-shape",
    title="The length of a tensor depends on the data",
    what="""NonZero and NonMaxSuppression run, but they fill the end of their output with zeros. Later nodes treat these
        zeros as results. Unique has a dynamic result, and Compress is unknown. A Range, Slice or TopK fails or becomes
        dynamic if the network computes its size. The duration in a text-to-speech model is such a size.""",
    why="""MIGraphX plans all memory while compiling, so each tensor has one shape. Here the shape differs between two
        inputs of the same size, and freezing the inputs cannot fix it.""",
    releases="""NonZero and NonMaxSuppression are padded from ROCm 5.4 to 7.2. No release up to 7.2 has Compress.
        From 10.1, NonZero and a TopK with a run-time k get a dynamic shape.""",
    at_export="""Export the model without its post-processing, or as two models that meet where the length is decided.
        Replace `x[mask]` with `torch.where`, or compute a fixed maximum length and return the true length too.""",
    with_rocmfix="""`rocmfix deploy` keeps the model's inputs and outputs, and runs the node on the host or bounds it.
        With `--max-length` or a range, `fix` writes one static model that also gives the true length. `rocmfix freeze
        --outputs TENSOR` keeps the part of the model before the node. With none of these, `rocmfix fix` repairs
        a NonZero if the selected values are only summed, averaged or written back. No output then depends on their
        number. `fix` also moves Unique's axis to the front, because MIGraphX accepts only the first axis. That result
        is still dynamic. A Unique of one item is removed.""",
    detect=detect,
    log_pattern=r"Unique: Only supports axis",
    repairs=(
        Repair(("NonZero",), _masking.mask_instead, "compute on every element and mask the result"),
        Repair(("Unique",), unique_on_first_axis, "move its axis to the front"),
        Repair(("Unique",), unique_of_one, "return its only item"),
    ),
)
