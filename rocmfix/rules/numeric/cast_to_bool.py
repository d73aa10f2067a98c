import numpy as np

from rocmfix.graph import tensors
from rocmfix.graph.operator_classes import CASTS, MOVES
from rocmfix.rules import Builder, Deployment, Refusal, Rule, Site, Symptom, Value, detector, is_op, precaution
from rocmfix.rules.hazard import predictor
from rocmfix.rules.integers._formulas import is_emulated
from rocmfix.rules.integers._whole import may_have_fraction


def detect(site: Site, symptom: Symptom) -> str | None:
    if not symptom.differs_in("values") or site.output().dtype != bool:
        return None
    if not symptom.group:
        return "MIGraphX casts to bool as it would to int8, so 0.5 becomes false and 2 stays 2."
    # The GPU target casts a wide integer's neighbours itself, so one Cast in the model can be enough.
    if sum(is_op(each, *CASTS) for each in symptom.group) > 1 or is_emulated(site.input(0).dtype):
        return "MIGraphX loses the cast to bool among the casts around it, so 2 stays 2."
    return None


def rewrite(site: Site, b: Builder) -> Value:
    x = site.input(0)
    if site.output().dtype != bool or x.dtype.kind in "bO":
        raise Refusal
    if not tensors.is_float(x.dtype):
        x = b.cast(x, np.int32) if x.dtype.itemsize < 4 else x
        if b.opset < 9:  # only Equal takes integers yet
            return b.Not(b.Equal(x, 0))
        # Two comparisons, because the GPU target carries a later cast's type back through a single one.
        return b.Or(b.Greater(x, 0), b.Less(x, 0))
    # NaN is neither above zero nor below one.
    return b.Or(b.Greater(b.Abs(x), 0), b.Not(b.Less(x, 1)))


def _is_only_tested(site: Site) -> bool:
    """These readers take any number but 0 for true."""
    if site.node.output[0] in site.model.outputs:
        return False
    return all(
        is_op(each, "Where", "Not", "And", "Or") or (is_op(each, *MOVES) and _is_only_tested(each))
        for each in site.consumers()
    )


def predict(site: Site, deployment: Deployment) -> str | None:
    def hazard(site: Site) -> str | None:
        x = site.input(0)
        if site.output().dtype != bool or x.dtype.kind in "bO":
            return None
        if deployment.gpu_pipeline_seen and _is_only_tested(site):
            return None
        if not may_have_fraction(site, x):
            low, high = site.range_of(x)
            wraps = x.dtype.kind != "f" and max(-low, high) > 255
            if (low > -1 and high < 2) or (_is_only_tested(site) and not wraps):
                return None
        return f"'{x.name}' can hold other values than 0 and 1, and MIGraphX does not always compare them with zero."

    return predictor(CASTS, hazard)(site, deployment)


RULE = Rule(
    code="cast-to-bool",
    title="Cast to bool truncates",
    what="""A cast of numbers to bool gives false for fractions, NaN and integer multiples of 256. Other values keep
        their size, which shows when the result is cast back. There is no message.""",
    why="""On `ref`, MIGraphX stores bool as int8 and converts to that type, where ONNX compares with zero. A GPU does
        compare, but its optimizer drops the cast if another cast follows.""",
    releases="Seen on ROCm 7.1.1, on the `ref` target and on a simulated gfx90a.",
    at_export="Write `x != 0` in place of `x.bool()`.",
    with_rocmfix="""`fix` compares with zero. It does so unless the values are known to be 0 and 1, as a mask's are, or
        the result is used in a way that is right anyway.""",
    detect=detector(CASTS, detect),
    predict=predict,
    repairs=(precaution(CASTS, rewrite, "compare with zero"),),
    spans_nodes=True,
)
