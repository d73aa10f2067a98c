from rocmfix.graph.operator_classes import COMPARISONS
from rocmfix.rules import Builder, Rule, Site, Symptom, Value, detector, is_op, precaution
from rocmfix.rules.barriers import lightest, with_inputs
from rocmfix.rules.fusion._neighbours import clashing_inputs
from rocmfix.rules.hazard import predictor

_MESSAGE = "The optimizer moves the Concat before the nodes that make its inputs, though they read different types."
# The GPU target has made these float32 by then. It leaves the input of a Cast as it is.
_WIDENED = ("float64", "int16", "int64", "uint16", "uint32", "uint64")


def _type_read(site: Site) -> str | None:
    """None for a Cast that changes nothing, which the optimizer removes."""
    given, result = site.input(0).spec, site.output().spec
    if given is None or result is None or (site.op_type == "Cast" and given.dtype == result.dtype):
        return None
    return "float32" if site.op_type != "Cast" and given.dtype.name in _WIDENED else given.dtype.name


def _read_other_types(first: Site, second: Site) -> bool:
    if first.op_type != second.op_type or not is_op(first, "Cast", "DequantizeLinear", *COMPARISONS):
        return False
    types = {_type_read(first), _type_read(second)}
    return len(types) == 2 and None not in types


def _clashing(site: Site) -> list[Value]:
    return clashing_inputs(site, _read_other_types)


def detect(site: Site, symptom: Symptom) -> str | None:
    return _fault(site) if "concat: Types do not match" in symptom.said and symptom.group else None


def _fault(site: Site) -> str | None:
    return _MESSAGE if _clashing(site) else None


def rewrite(site: Site, b: Builder) -> list[Value]:
    return with_inputs(site, b, {x.name: lightest(b, x) for x in _clashing(site)})


RULE = Rule(
    code="concat-of-mixed-types",
    title="A Concat joins Casts that start from different types",
    what="Compiling stops with `concat: Types do not match`.",
    why="""Where neighbouring inputs of a Concat come from the same pointwise operator, `simplify_algebra` joins them
        first and applies the operator once. It does not check that their types are the same. Casts and comparisons
        meet this.""",
    releases="Seen on 7.1.1, on the simulator.",
    at_export="Give the inputs one type before the last Cast or comparison.",
    with_rocmfix="`rocmfix fix` puts a barrier after every second such node, so that no two neighbours look alike.",
    detect=detector(("Concat",), detect),
    predict=predictor(("Concat",), _fault, in_gpu_pipeline=False),
    repairs=(precaution(("Concat",), rewrite, "keep the nodes that make its inputs apart", where=_clashing),),
    spans_nodes=True,
    is_sure_on_a_gpu=True,
)
