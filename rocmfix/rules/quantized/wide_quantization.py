import numpy as np

from rocmfix.rules import Builder, Rule, Site, Symptom, Value, detector, precaution
from rocmfix.rules.fusion._neighbours import is_folded
from rocmfix.rules.hazard import predictor
from rocmfix.rules.quantized.quantize_form import DOMAINS, dequantize, quantize

_OPS = ("QuantizeLinear", "DequantizeLinear")


def _fault(site: Site) -> str | None:
    """A level is so fine that a sample shows the fault only where it saturates."""
    x, scale, result = site.input(0), site.input(1), site.output()
    if not (x.spec and scale.spec and result.spec):
        return None
    if site.op_type == "QuantizeLinear":
        if _is_wide(result) and site.optional(2):
            return f"The GPU pipeline computes {result.dtype} as float32, so it neither rounds nor saturates."
    elif _is_wide(x) and scale.dtype == np.float16 and not is_folded(site, x):
        return f"The GPU pipeline turns the {x.dtype} levels into float16, which cannot hold them, before it scales."
    return None


def _is_wide(levels: Value) -> bool:
    return levels.dtype.kind in "iu" and levels.dtype.itemsize > 1


def detect(site: Site, symptom: Symptom) -> str | None:
    return _fault(site) if symptom.in_gpu_pipeline and not symptom.is_unknown else None


def rewrite(site: Site, b: Builder) -> Value:
    return quantize(site, b) if site.op_type == "QuantizeLinear" else dequantize(site, b)


RULE = Rule(
    code="wide-quantization",
    title="Quantizing to 16 bits neither rounds nor saturates",
    what="""A QuantizeLinear to int16 or uint16 is one level off, or far off outside its range. A DequantizeLinear
        from 16 or 32 bits to float16 loses levels, or gives infinity. There is no message.""",
    why="""The GPU target has no 16-bit integers, and turns the zero point into float32. QuantizeLinear takes its
        result's type from the zero point. DequantizeLinear computes in the type of its scale.""",
    releases="Seen on ROCm 7.1.1, on the simulator.",
    at_export="Quantize to 8 bits, or use float16.",
    with_rocmfix="`fix` writes the arithmetic out in float32.",
    detect=detector(_OPS, detect, DOMAINS),
    predict=predictor(_OPS, _fault, domains=DOMAINS),
    repairs=(precaution(_OPS, rewrite, "write its arithmetic out in float32", DOMAINS, where=_fault),),
    spans_nodes=True,
)
