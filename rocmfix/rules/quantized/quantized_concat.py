import numpy as np

from rocmfix.rules import Builder, Deployment, Refusal, Rule, Site, Symptom, Value, detector, is_op, repair
from rocmfix.rules.fusion._neighbours import POINTWISE, maker, only_reader
from rocmfix.rules.quantized._pairs import is_deleted

_OPS = ("QuantizeLinear",)
_MESSAGE = "MIGraphX moves it before the Concat, and reads a zero point that it does not have."


def _lacks_zero_point(site: Site) -> bool:
    if not is_op(site, *_OPS) or len(site.inputs) > 2 or is_deleted(site):
        return False
    concat = maker(site, site.input(0))
    if not (concat and is_op(concat, "Concat") and only_reader(concat)):
        return False
    sources = (maker(site, each) for each in concat.inputs if each)
    return any(source and is_op(source, *POINTWISE) for source in sources)


def detect(site: Site, symptom: Symptom) -> str | None:
    return _MESSAGE if symptom.in_gpu_pipeline and symptom.group and _lacks_zero_point(site) else None


def predict(site: Site, deployment: Deployment) -> str | None:
    return _MESSAGE if not deployment.gpu_pipeline_seen and _lacks_zero_point(site) else None


def rewrite(site: Site, b: Builder) -> Value:
    if not _lacks_zero_point(site):
        raise Refusal
    zero = b.const(np.zeros(site.input(1).shape, site.output().dtype))
    return b.QuantizeLinear(site.input(0), site.input(1), zero, **site.given)


_REPAIRS = (repair(_OPS, rewrite, "spell out its zero point"),)
RULE = Rule(
    code="quantized-concat",
    title="A QuantizeLinear with no zero point reads a Concat",
    what="Compiling stops at an assertion in `simplify_qdq`. A build with no assertions reads past the end of a list.",
    why="MIGraphX quantizes each input of the Concat instead, and expects the node to have three inputs.",
    releases="Seen on ROCm 7.1.1, on the simulator.",
    at_export="Give every zero point explicitly.",
    with_rocmfix="`fix` gives the node a zero point of 0.",
    detect=detector(_OPS, detect),
    predict=predict,
    repairs=_REPAIRS,
    precautions=_REPAIRS,
    spans_nodes=True,
)
