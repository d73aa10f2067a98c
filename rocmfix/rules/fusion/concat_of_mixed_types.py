from itertools import pairwise

from rocmfix.rules import Builder, Refusal, Rule, Site, Symptom, Value, detector, repair
from rocmfix.rules.barriers import lightest, with_inputs


def _clashing(site: Site) -> list[Value]:
    """Each input that is made by the same operator as the input before it, from other types."""
    found: list[Value] = []
    for before, value in pairwise(filter(None, site.inputs)):
        first, second = site.producer(before), site.producer(value)
        if first and second and first.op_type == second.op_type and before not in found:
            types = [[each.spec and each.spec.dtype for each in node.inputs if each] for node in (first, second)]
            found += [value] * (types[0] != types[1])
    return found


def detect(site: Site, symptom: Symptom) -> str | None:
    if "concat: Types do not match" in symptom.said and symptom.group and _clashing(site):
        return "The optimizer moves the Concat before the nodes that make its inputs, though they read different types."
    return None


def rewrite(site: Site, b: Builder) -> list[Value]:
    if not (clashing := _clashing(site)):
        raise Refusal
    return with_inputs(site, b, {x.name: lightest(b, x) for x in clashing})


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
    repairs=(repair(("Concat",), rewrite, "keep the nodes that make its inputs apart"),),
    spans_nodes=True,
)
