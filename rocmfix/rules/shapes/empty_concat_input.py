from rocmfix.rules import Builder, Refusal, Repair, Rule, Site, Symptom, Value, detector
from rocmfix.rules.shapes.layout import is_empty


def detect(site: Site, symptom: Symptom) -> str | None:
    for position, value in enumerate(site.inputs):
        if value and is_empty(value):
            if value.name in site.model.constants:
                fault = "an empty constant, which MIGraphX reads as rank 0"
            else:
                fault = "an empty tensor, whose shape MIGraphX does not keep"
            return f"Input {position} ('{value.name}') is {fault}."
    return None


def drop_empty_inputs(site: Site, b: Builder) -> Value:
    kept = [value for value in site.inputs if value and not is_empty(value)]
    if len(kept) == len(site.inputs):
        raise Refusal("none of its inputs is always empty")
    if not kept:
        raise Refusal("all of its inputs are empty")
    return b.concat(kept, site.attr("axis", 1))


RULE = Rule(
    code="empty-concat-input",
    title="Concat has an input with no elements",
    what="""Parsing stops with `same_ndims: concat: Number of dimensions do not match`, or with `concat: axis: value
        out of range` if the empty input comes first. A program that does not catch the exception aborts.""",
    why="""MIGraphX stores an empty constant without its shape. So the constant has rank 0, unlike the other inputs.
        PyTorch exports an assignment such as `x[..., :4] = y` with a Concat of two shapes. One of them is empty when
        the index covers every axis.""",
    releases="Empty constants lose their shape in the source of ROCm 5.5 to 7.2. Seen on 7.1.1 and on Hygon's DTK.",
    at_export="""Export with fixed input sizes, so that the shape arithmetic is folded. Or build the result with
        `torch.cat` instead of assigning to a slice.""",
    with_rocmfix="""`rocmfix freeze` replaces the shape computation with its result. `rocmfix fix` also drops the empty
        input.""",
    mended_by_freezing=True,
    detect=detector(("Concat",), detect),
    log_pattern=r"concat: Number of dimensions do not match|concat: axis: value out of range",
    repairs=(Repair(("Concat",), drop_empty_inputs, "drop the empty inputs"),),
)
