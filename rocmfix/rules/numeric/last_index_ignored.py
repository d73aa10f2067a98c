from rocmfix.rules import Builder, Deployment, Refusal, Rule, Site, Symptom, Value, detector, is_op, maths, repair

_OPS = ("ArgMax", "ArgMin")


def detect(site: Site, symptom: Symptom) -> str | None:
    if symptom.differs_in("values") and site.attr("select_last_index"):
        return "Among equal values the node asks for the last index, and this MIGraphX gives another."
    return None


def rewrite(site: Site, b: Builder) -> Value:
    if not site.attr("select_last_index"):
        raise Refusal
    x, axis = site.input(0), site.attr("axis")
    from_end = b.op(site.op_type, maths.reversed_along(b, x, axis), axis=axis, keepdims=site.attr("keepdims"))
    return x.dim(axis) - 1 - from_end


def predict(site: Site, deployment: Deployment) -> str | None:
    if is_op(site, *_OPS) and deployment.is_before("6.0") and site.attr("select_last_index"):
        return f"The MIGraphX of ROCm {deployment.release} ignores select_last_index."
    return None


RULE = Rule(
    code="last-index-ignored",
    title="ArgMax and ArgMin ignore select_last_index",
    what="Among equal values, the first index comes back although `select_last_index=1` asks for the last.",
    why="Older parsers do not read the attribute.",
    releases="The parser of ROCm 5.7 lacks the attribute, and that of 6.0 reads it. 7.1.1 was seen to be right.",
    at_export="Flip the axis, take the first index, and subtract it from the last position.",
    with_rocmfix="""`fix` searches the reversed axis. It needs a fixed length there. With `--rocm` and a release before
        6.0, it does so whatever the sample.""",
    detect=detector(_OPS, detect),
    predict=predict,
    predicted_severity="error",
    repairs=(repair(_OPS, rewrite, "search the reversed axis"),),
)
