import numpy as np

from rocmfix.rules import Builder, Rule, Site, Symptom, Value, detector, maths, precaution
from rocmfix.rules.hazard import predictor

_LOSSES = ("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss")


def detect(site: Site, symptom: Symptom) -> str | None:
    if symptom.is_unknown:
        return None
    if "Permutation has wrong number of axes" in symptom.said:
        return f"MIGraphX's {site.op_type} does not reorder scores of rank {site.input(0).rank} correctly."
    if site.wants(1) and symptom.difference and symptom.difference.tensor == site.node.output[1]:
        return f"MIGraphX's {site.op_type} does not give the log-probabilities that ONNX defines as its second output."
    return f"MIGraphX's {site.op_type} is right only for some ranks, weights and values of ignore_index."


def rewrite(site: Site, b: Builder) -> list[Value | None]:
    dtype, labels, class_weights = site.input(0).dtype, b.cast(site.input(1), np.int64), site.optional(2)
    scores = maths.widened(b, site.input(0))
    if site.op_type == "SoftmaxCrossEntropyLoss":
        scores = maths.log_softmax(b, scores, [1])
    ignored = b.Equal(labels, site.attr("ignore_index")) if "ignore_index" in site.given else None
    if ignored:
        labels = b.Where(ignored, 0, labels)
    loss = -b.Squeeze(b.GatherElements(scores, b.Unsqueeze(labels, axes=[1]), axis=1), axes=[1])
    weights = b.Gather(maths.widened(b, class_weights), labels) if class_weights else None
    if weights:
        loss = loss * weights
    if ignored:
        # Selected rather than multiplied away, since an ignored score may be infinite.
        loss = b.Where(ignored, 0, loss)
        weights = b.Where(ignored, 0, weights or b.const(1, loss.dtype))
    if site.attr("reduction") == "sum":
        loss = b.ReduceSum(loss, keepdims=0)
    elif site.attr("reduction") == "mean" and weights:
        loss = b.ReduceSum(loss, keepdims=0) / b.ReduceSum(weights, keepdims=0)
    elif site.attr("reduction") == "mean":
        loss = b.ReduceMean(loss, keepdims=0)
    return [maths.narrowed(b, loss, dtype), maths.narrowed(b, scores, dtype) if site.wants(1) else None]


def predict(site: Site) -> str | None:
    if "ignore_index" not in site.given:
        return None
    return f"MIGraphX's {site.op_type} can be wrong once a label equals ignore_index."


RULE = Rule(
    code="classification-loss",
    title="The loss operators are wrong in most forms",
    what="""NegativeLogLikelihoodLoss and SoftmaxCrossEntropyLoss fail to parse, abort or give wrong values, depending
        on the rank, the weights, `ignore_index` and whether the log-probabilities are read.""",
    why="The parser builds the loss from gathers and transposes that fit only some of ONNX's forms.",
    releases="Both exist from ROCm 6.3. The faults were seen on 7.1.1.",
    at_export="Export the model without its loss: leave `labels` out of the example inputs.",
    with_rocmfix="""`fix` gathers each label's score, weights it and reduces. With `ignore_index` it always does so,
        since a sample may hold no such label.""",
    detect=detector(_LOSSES, detect),
    predict=predictor(_LOSSES, predict),
    repairs=(precaution(_LOSSES, rewrite, "gather each label's score and reduce"),),
)
