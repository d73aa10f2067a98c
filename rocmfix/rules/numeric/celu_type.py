from rocmfix.rules import Builder, Rule, Site, Symptom, Value, detector, repair


def detect(site: Site, symptom: Symptom) -> str | None:
    if "not float type" in symptom.said:
        return f"MIGraphX's Celu takes only float32, and this input is {site.input(0).dtype}."
    return None


def rewrite(site: Site, b: Builder) -> Value:
    x, alpha = site.input(0), float(site.attr("alpha"))
    return b.Where(b.Greater(x, 0), x, (b.Exp(x / alpha) - 1) * alpha)


RULE = Rule(
    code="celu-type",
    title="Celu takes only float32",
    what="Parsing stops with `input tensor not float type` at a Celu in float16 or float64.",
    why="ONNX allowed only float32 before opset 28, and MIGraphX still checks for it.",
    releases="Seen on ROCm 7.1.1.",
    at_export="Write it as `alpha * elu(x / alpha)`, or keep it in float32.",
    with_rocmfix="`fix` writes the formula out in the input's type.",
    detect=detector(("Celu",), detect),
    log_pattern=r"(?i:celu)\b.*input tensor not float type",
    repairs=(repair(("Celu",), rewrite, "write the formula out"),),
)
