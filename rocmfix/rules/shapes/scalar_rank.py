import math

from rocmfix.graph.operator_classes import RESHAPES
from rocmfix.rules import Builder, Refusal, Remedy, Repair, Rule, Site, Symptom, Value
from rocmfix.rules.shapes._sources import run_time_arguments
from rocmfix.rules.shapes.layout import packed, sizes

_RESHAPES = RESHAPES - {"Identity"}
"""Those that set a shape."""
_KEEP_ONE_ELEMENT = ("Expand", "Tile", "Transpose", "ReduceSum", "ReduceMean", "ReduceProd", "ReduceMax", "ReduceMin")


def detect(symptom: Symptom) -> str | None:
    site = symptom.site
    if site.domain or (symptom.difference and symptom.difference.kind != "shape"):
        return None
    if site.op_type == "Reshape" and sizes(site.output()) == ():
        return "It reshapes to a scalar, and MIGraphX reads the empty shape as a tensor with no elements."
    if site.op_type == "Gather" and (symptom.difference or _has_one_element(site.input(1))):
        return (
            f"MIGraphX tells a scalar index by its strides, not by its rank, and so gives the result of gathering "
            f"with '{site.input(1).name}' ({site.input(1).spec}) the wrong number of axes."
        )
    if site.op_type in (*_RESHAPES, *_KEEP_ONE_ELEMENT, "Shape") and _has_one_element(site.input(0)):
        return (
            f"MIGraphX has no rank 0 and confuses scalars with tensors of one element, so it gets the rank of "
            f"'{site.input(0).name}' ({site.input(0).spec}) or of the result wrong."
        )
    return None


def reshape_outright(site: Site, b: Builder) -> Value:
    if site.domain or (site.op_type not in _RESHAPES and not _has_one_element(site.input(0))):
        raise Refusal("its input has more than one element")
    if arguments := run_time_arguments(site):
        raise Refusal(
            f"'{min(arguments)}' is known only at run time; --pin the input that it comes from", Remedy.OTHER_FLAGS
        )
    x, shape = site.input(0), site.output().shape
    if math.prod(shape) == math.prod(x.shape):
        return packed(b, x, shape)
    return packed(b, b.Expand(packed(b, x, [1]), list(shape)), shape)


def gather_by_list(site: Site, b: Builder) -> Value:
    x, indices = site.input(0), site.input(1)
    axis = site.attr("axis") % x.rank
    gathered = b.Gather(x, b.Reshape(indices, [-1]), axis=axis)
    if not indices.rank:
        return b.Squeeze(gathered, axes=[axis])
    return gathered if indices.rank == 1 else packed(b, gathered, site.output().shape)


def _has_one_element(value: Value) -> bool:
    shape = sizes(value)
    return shape is not None and math.prod(shape) == 1


RULE = Rule(
    code="scalar-rank",
    title="Scalars and one-element tensors are confused",
    what="""Reshape to `[]` does not parse. Unsqueeze of a scalar can add too few axes. Gather can drop or add an axis.
        These two give no message until a later node gets a tensor of the wrong rank.""",
    why="""MIGraphX has no rank 0. It stores a scalar as one element with stride 0. (A stride is the step in memory from
        one element to the next.) So it treats any tensor whose strides are all 0 as a scalar, such as an Expand of a
        scalar. Some operators also give a real scalar stride 1, and MIGraphX then treats it as a vector.""",
    releases="Seen on ROCm 7.1.1.",
    at_export="Keep such values one-dimensional: reduce with `keepdim=True`, and index with `x[i:i + 1]`.",
    with_rocmfix="`rocmfix fix` reshapes to the shape that ONNX gives the result, and uses Squeeze to make a scalar.",
    detect=detect,
    log_pattern=r"reshape has 0 elements whereas the input has 1\b",
    repairs=(
        Repair((*_RESHAPES, *_KEEP_ONE_ELEMENT), reshape_outright, "reshape to the shape that ONNX gives"),
        Repair(("Gather",), gather_by_list, "gather with a flat list of indices, then reshape"),
    ),
)
