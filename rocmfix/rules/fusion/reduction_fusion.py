import math

from rocmfix.graph.operator_classes import REDUCTIONS
from rocmfix.rules import Builder, Deployment, Rule, Site, Symptom, Value, is_op, repair
from rocmfix.rules.barriers import gathered, with_inputs
from rocmfix.rules.fusion._neighbours import POINTWISE, is_folded, maker, only_reader
from rocmfix.rules.shapes.layout import sizes

_PASSES = ("simplify_reshapes", "fuse_reduce", "fuse_pointwise_reduce", "split_reduce", "gpu::compile_ops", None)
_SIMPLE = ("GlobalMaxPool", "ReduceMax", "ReduceMin", "ReduceProd", "ReduceSum")
"""MIGraphX writes the others with pointwise operators."""
_MESSAGE = "The GPU pipeline fuses it with a node that broadcasts its result to another shape."


def detect(symptom: Symptom) -> str | None:
    failure, op_type = symptom.failure, symptom.site.op_type
    if not (symptom.group and symptom.in_gpu_pipeline and op_type.startswith(("Reduce", "Global"))):
        return None
    if failure is None:
        return _MESSAGE if _meets_another_shape(symptom.site) else None
    is_mismatch = "Dimensions do not match" in failure.text
    if failure.stage == "compile" and failure.compiler_pass in _PASSES and (is_mismatch or failure.is_kernel_error):
        return f"The optimizer joins the {op_type} with the nodes around it, and their shapes do not fit one kernel."
    return None


def predict(site: Site, deployment: Deployment) -> str | None:
    return _MESSAGE if not deployment.gpu_pipeline_seen and _meets_another_shape(site) else None


def _meets_another_shape(site: Site) -> bool:
    """Whether a node that is fused with it broadcasts its result along the reduced axes, but to other sizes."""
    if not is_op(site, *REDUCTIONS) or is_folded(site, site.output()):
        return False
    whole, reduced, node = sizes(site.input(0)), sizes(site.output()), site
    if not whole or not reduced or len(whole) != len(reduced):
        return False
    source = maker(site, site.input(0))
    is_alone = site.op_type in _SIMPLE and not (source and is_op(source, *POINTWISE) and only_reader(source))
    while (reader := only_reader(node)) and is_op(reader, "Transpose", *POINTWISE):
        node, result = reader, sizes(reader.output())
        if reader.op_type == "Transpose":
            order, is_alone = reader.attr("perm") or range(len(whole))[::-1], False
            whole, reduced = tuple(whole[axis] for axis in order), tuple(reduced[axis] for axis in order)
        elif result != reduced:
            if not result or result == whole or _stretched(reduced, result) != _stretched(reduced, whole):
                return False
            # A kernel that reduces its input as it is, and writes a larger result, is right.
            return not is_alone or math.prod(result) <= math.prod(whole)
    return False


def _stretched(small: tuple[int, ...], large: tuple[int, ...]) -> list[bool]:
    return [ours != theirs for ours, theirs in zip(small, large, strict=True)] if len(small) == len(large) else []


def copy_result(site: Site, b: Builder) -> Value:
    (result,) = with_inputs(site, b, {})
    return gathered(b, result)


RULE = Rule(
    code="reduction-fusion",
    title="A reduction is fused with nodes of another shape",
    what="""The numbers are wrong with no message, compiling stops with `Dimensions do not match`, or AMD's compiler
        rejects a reduction's kernel.""",
    why="""MIGraphX fuses a reduction with the pointwise nodes that read it. It expects them to broadcast the result
        back to the shape that was reduced. It fails where they broadcast it to another shape.""",
    releases="Seen on 7.1.1, on the simulator.",
    at_export="No change at export is known to help.",
    with_rocmfix="`rocmfix fix` copies its result, or searches for the fewest barriers that stop the fusion.",
    detect=detect,
    predict=predict,
    only_precautions=(repair(REDUCTIONS, copy_result, "copy its result in a kernel that is not fused"),),
    spans_nodes=True,
    is_sure_on_a_gpu=True,
    mended_by_barriers=True,
)
