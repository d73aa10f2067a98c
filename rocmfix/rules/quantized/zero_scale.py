from rocmfix.rules import Rule, Site, Symptom, detector, precaution
from rocmfix.rules.fusion._neighbours import is_folded
from rocmfix.rules.hazard import predictor
from rocmfix.rules.quantized.quantize_form import DOMAINS, dequantize

_OPS = ("DequantizeLinear",)
_MESSAGE = "Its scale is 0, and the kernel that MIGraphX writes for that does not compile."


def _fault(site: Site) -> str | None:
    scale = site.input(1).constant
    return _MESSAGE if scale is not None and not scale.any() and not is_folded(site, site.input(0)) else None


def detect(site: Site, symptom: Symptom) -> str | None:
    is_compile_failure = symptom.in_gpu_pipeline and symptom.failure and symptom.failure.stage == "compile"
    return _fault(site) if is_compile_failure else None


RULE = Rule(
    code="zero-scale",
    title="DequantizeLinear with a scale of 0 does not compile",
    what="AMD's compiler rejects the kernel. A very small scale becomes 0 when a model is converted to float16.",
    why="""MIGraphX writes DequantizeLinear out only inside the kernel. There it replaces the product with 0 by a
        Reshape, which a kernel cannot hold.""",
    releases="Seen on ROCm 7.1.1, on the simulator.",
    at_export="Keep the scales in float32, or give them a least value that float16 can hold.",
    with_rocmfix="`fix` writes the arithmetic out, so that MIGraphX simplifies it before it makes kernels.",
    detect=detector(_OPS, detect, DOMAINS),
    predict=predictor(_OPS, _fault, in_gpu_pipeline=False, domains=DOMAINS),
    repairs=(precaution(_OPS, dequantize, "write its arithmetic out", DOMAINS, where=_fault),),
    spans_nodes=True,
    is_sure_on_a_gpu=True,
)
