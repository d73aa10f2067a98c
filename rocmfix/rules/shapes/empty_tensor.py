import numpy as np

from rocmfix.graph import data_dependence
from rocmfix.graph.operator_classes import SCATTERS
from rocmfix.rules import Builder, Refusal, Remedy, Repair, Rule, Site, Symptom, Value, is_op, maths
from rocmfix.rules.hazard import predictor
from rocmfix.rules.shapes.layout import is_empty

_OVER_NOTHING = {**maths.OF_NOTHING, "MatMul": 0.0, "MatMulInteger": 0.0, "Einsum": 0.0}
_SCATTERS = SCATTERS | {"TensorScatter"}
_EMPTY_PART = "One of its parts is empty, and MIGraphX keeps an empty tensor even where nothing reads it."


def detect(symptom: Symptom) -> str | None:
    site = symptom.site
    if symptom.is_unknown:
        return None
    outputs = _outputs(site)
    returned = [each for each in outputs if is_empty(each) and each.name in site.model.outputs]
    if returned and symptom.in_gpu_pipeline and symptom.failure and symptom.failure.stage != "parse":
        return f"The output '{returned[0].name}' is empty ({returned[0].spec}), and the GPU target cannot return that."
    if outputs and all(map(is_empty, outputs)):
        if site.op_type == "Reshape" and site.attr("allowzero"):
            return "MIGraphX ignores allowzero, so it takes a 0 in the shape to mean the input's size on that axis."
        return f"Its result is empty ({outputs[0].spec}), and MIGraphX's {site.op_type} cannot make an empty tensor."
    return _EMPTY_PART if is_op(site, "Split") and any(map(is_empty, _parts(site))) else _empty_input(site)


def _empty_input(site: Site) -> str | None:
    """An empty list of axes or scales is a way to leave the argument out, and no fault."""
    arguments = data_dependence.sizing_inputs(site.node)
    for value in site.inputs[:1] if site.op_type == "Resize" else site.inputs:
        if value and is_empty(value) and value.name not in arguments:
            return f"'{value.name}' is empty ({value.spec}), and MIGraphX's {site.op_type} mishandles an empty tensor."
    return None


def predict(site: Site) -> str | None:
    return _EMPTY_PART if any(map(is_empty, _parts(site))) else None


def empty_constants(site: Site, b: Builder) -> list[Value | None]:
    outputs = _outputs(site)
    if not outputs or not all(map(is_empty, outputs)):
        raise Refusal("its result is not always empty")
    if is_op(site, "Identity") and site.node.input[0] in site.model.stored and outputs[0].name in site.model.outputs:
        raise Refusal("leave this output out with --keep-outputs; it never has elements", Remedy.OTHER_FLAGS)
    made = {value.name: b.const(np.zeros(value.shape, value.dtype)) for value in outputs}
    return [made.get(name) for name in site.node.output]


def without_empty_operands(site: Site, b: Builder) -> Value:
    """The result where it has elements though an operand has none."""
    operand = site.optional(1 if site.op_type in _SCATTERS else 0)
    if site.domain or not is_empty(operand) or is_empty(site.output()):
        raise Refusal("it does not make a tensor with elements from an empty one")
    if site.op_type in _SCATTERS:
        return site.input(0)
    result = site.output()
    if site.op_type == "Gemm":
        bias = site.optional(2)
        fill = bias * site.attr("beta") if bias else b.const(0, result.dtype)
    elif site.op_type == "Pad":
        fill = site.optional(2) or b.const(site.attr("value", 0), result.dtype)
    else:
        fill = b.const(maths.nearest(_OVER_NOTHING[site.op_type], result.dtype), result.dtype)
    return b.Expand(fill, list(result.shape)) if result.rank else fill


def slice_apart(site: Site, b: Builder) -> list[Value | None]:
    parts = _parts(site)
    if site.domain or not any(map(is_empty, parts)):
        raise Refusal
    x, axis, end, made = site.input(0), site.attr("axis"), 0, list[Value | None]()
    for part in parts:
        start, end = end, end + part.dim(axis)
        made.append(b.const(np.zeros(part.shape, part.dtype)) if is_empty(part) else b.slice(x, axis, start, end))
    return made


def _parts(site: Site) -> list[Value]:
    return [site.output(position) for position in range(len(site.node.output))]


def _outputs(site: Site) -> list[Value]:
    return [site.output(position) for position in range(len(site.node.output)) if site.wants(position)]


RULE = Rule(
    code="empty-tensor",
    title="A tensor with no elements",
    what="""A node reads or makes an empty tensor. It then fails to parse, aborts, or returns a tensor that is not
        empty. One example is Shape with an empty range of axes. Others are Reshape with `allowzero`, Range with no
        steps, Tile with 0 repeats, Expand to size 0, and Slice with its start after its end. On the GPU
        target no kernel can make an empty tensor, and no model can return one.""",
    why="""MIGraphX stores an empty constant without its shape. It never reads `allowzero`. Many of its operators assume
        that every size is at least 1. The GPU target launches a kernel with no work-items to fill or copy such a
        tensor, which is an error.""",
    releases="""No release up to ROCm 7.2 reads `allowzero`; Shape refuses an empty range from 5.7 to 7.2. The other
        forms were seen on 7.1.1, on `ref` and on the simulator (gfx90a).""",
    at_export="Skip the empty branch in Python, for example with `if x.numel():`, and export with fixed sizes.",
    with_rocmfix="""`rocmfix fix` looks for results that are always empty, or that come only from an empty tensor. It
        replaces each with a constant. Then it removes the empty tensor from the nodes that read it. For the GPU
        target, leave an empty output out with `--keep-outputs`, or use `rocmfix deploy`, whose package gives it.""",
    detect=detect,
    predict=predictor(("Split",), predict, in_gpu_pipeline=False),
    log_pattern=(
        r"PARSE_SHAPE: ending axis <= starting axis|elements whereas the input has 0\b|num_elements > 0"
        r"|options\.global > 0"
    ),
    repairs=(
        # No GPU can return an empty tensor, so a repair that makes one is judged in the model, among its readers.
        Repair(None, empty_constants, "replace the always empty result with a constant", exposes=True),
        Repair((*_OVER_NOTHING, *_SCATTERS, "Gemm", "Pad"), without_empty_operands, "leave the empty operand out"),
        Repair(("Split",), slice_apart, "slice out the parts that have elements", exposes=True, is_precaution=True),
    ),
)
