from rocmfix.rules import Builder, Deployment, Refusal, Rule, Site, Symptom, Value, detector, repair
from rocmfix.rules.fusion._neighbours import is_folded
from rocmfix.rules.quantized.quantize_form import DOMAINS, dequantize

_OPS = ("DequantizeLinear",)
_MESSAGE = "Its scale is 0, and the kernel that MIGraphX writes for that does not compile."


def _has_zero_scale(site: Site) -> bool:
    if site.op_type not in _OPS or site.domain not in DOMAINS or is_folded(site, site.input(0)):
        return False
    scale = site.input(1).constant
    return scale is not None and not scale.any()


def detect(site: Site, symptom: Symptom) -> str | None:
    is_compile_failure = symptom.in_gpu_pipeline and symptom.failure and symptom.failure.stage == "compile"
    return _MESSAGE if is_compile_failure and _has_zero_scale(site) else None


def predict(site: Site, deployment: Deployment) -> str | None:
    return _MESSAGE if not deployment.gpu_pipeline_seen and _has_zero_scale(site) else None


def rewrite(site: Site, b: Builder) -> Value:
    if not _has_zero_scale(site):
        raise Refusal
    return dequantize(site, b)


_REPAIRS = (repair(_OPS, rewrite, "write its arithmetic out", DOMAINS),)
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
    predict=predict,
    repairs=_REPAIRS,
    precautions=_REPAIRS,
    spans_nodes=True,
)
