import numpy as np

from rocmfix.rules import Builder, Rule, Site, Value, is_op, precaution
from rocmfix.rules.fusion._neighbours import POINTWISE, maker, only_reader
from rocmfix.rules.hazard import pattern_detector, predictor
from rocmfix.rules.quantized._pairs import is_deleted

_OPS = ("QuantizeLinear",)
_MESSAGE = "MIGraphX moves it before the Concat, and reads a zero point that it does not have."


def _fault(site: Site) -> str | None:
    if len(site.inputs) > 2 or is_deleted(site):
        return None
    concat = maker(site, site.input(0))
    if not (concat and is_op(concat, "Concat") and only_reader(concat)):
        return None
    sources = (maker(site, each) for each in concat.inputs if each)
    return _MESSAGE if any(source and is_op(source, *POINTWISE) for source in sources) else None


def rewrite(site: Site, b: Builder) -> Value:
    zero = b.const(np.zeros(site.input(1).shape, site.output().dtype))
    return b.QuantizeLinear(site.input(0), site.input(1), zero, **site.given)


RULE = Rule(
    code="quantized-concat",
    title="A QuantizeLinear with no zero point reads a Concat",
    what="Compiling stops at an assertion in `simplify_qdq`. A build with no assertions reads past the end of a list.",
    why="MIGraphX quantizes each input of the Concat instead, and expects the node to have three inputs.",
    releases="Seen on ROCm 7.1.1, on the simulator.",
    at_export="Give every zero point explicitly.",
    with_rocmfix="`fix` gives the node a zero point of 0.",
    detect=pattern_detector(_OPS, _fault),
    predict=predictor(_OPS, _fault, in_gpu_pipeline=False),
    repairs=(precaution(_OPS, rewrite, "spell out its zero point", where=_fault),),
    spans_nodes=True,
    is_sure_on_a_gpu=True,
)
