import math

from rocmfix.rules import Builder, Rule, Site, Symptom, Value, detector, is_op, precaution
from rocmfix.rules.barriers import with_inputs
from rocmfix.rules.fusion._neighbours import maker
from rocmfix.rules.shapes.layout import sizes

_MESSAGE = "Its inputs come from Transposes, and the first moves only axes of size 1. The optimizer asserts otherwise."


def _leaves_strides_in_order(transpose: Site) -> bool:
    shape = sizes(transpose.input(0))
    if not shape or 0 in shape:
        return False
    order = list(transpose.attr("perm") or reversed(range(len(shape))))
    strides = [math.prod(shape[axis + 1 :]) for axis in order]
    return order != sorted(order) and strides == sorted(strides, reverse=True)


def _idle_transposes(site: Site) -> dict[str, Site]:
    """By the input that each makes. Empty unless the assertion is reached."""
    makers = {each.name: maker(site, each) for each in site.inputs if each}
    transposes = {name: each for name, each in makers.items() if each and is_op(each, "Transpose")}
    idle = {name: each for name, each in transposes.items() if _leaves_strides_in_order(each)}
    return idle if len(site.inputs) > 1 and len(transposes) == len(makers) and site.input(0).name in idle else {}


def _fault(site: Site) -> str | None:
    return _MESSAGE if _idle_transposes(site) else None


def detect(site: Site, symptom: Symptom) -> str | None:
    return _fault(site) if "s.transposed()" in symptom.said else None


def rewrite(site: Site, b: Builder) -> list[Value]:
    idle = _idle_transposes(site)
    return with_inputs(site, b, {name: b.reshape(each.input(0), each.output().shape) for name, each in idle.items()})


RULE = Rule(
    code="concat-of-transposes",
    title="A Concat joins Transposes that move only axes of size 1",
    what="""Compiling stops with the assertion `s.transposed()`. The rotary embedding of a language model meets this
        when it runs on a single token.""",
    why="""`simplify_reshapes` moves a Concat before the Transposes that make its inputs. It asserts that their strides
        are out of order, and an axis of size 1 can move without that.""",
    releases="Seen on 7.1.1, on the simulator. AMD's builds have assertions off, and should compile it.",
    at_export="Use `reshape` where only an axis of size 1 moves.",
    with_rocmfix="`rocmfix fix` puts a Reshape in place of each such Transpose. That costs no kernel.",
    detect=detector(("Concat",), detect),
    needs_precaution=_fault,
    repairs=(precaution(("Concat",), rewrite, "reshape its inputs in place of transposing", where=_idle_transposes),),
    spans_nodes=True,
)
