from rocmfix.rules import Builder, Rule, Site, Value, maths, repair, unknown


def rewrite(site: Site, b: Builder) -> Value:
    x = site.input(0)
    if site.op_type == "Log1p":
        return maths.log1p(b, x)
    tangent = b.Tanh(x * 0.5)
    return b.Where(b.Less(b.Abs(x), 0.5), 2 * tangent / (1 - tangent), b.Exp(x) - 1)


RULE = Rule(
    code="near-zero-function",
    title="MIGraphX has no Log1p or Expm1",
    what="Parsing stops with `Unknown operator` at Log1p or Expm1.",
    why="Both are new in opset 29, and ONNX gives them no function body.",
    releases="Missing through ROCm 7.2.",
    at_export="Export at an opset below 29, where they become Log and Exp and lose precision near zero.",
    with_rocmfix="`fix` uses Atanh or Tanh near zero, which keeps small values, and Log or Exp elsewhere.",
    detect=unknown(
        "Log1p", "Expm1", message="MIGraphX has no {op}, and the plain formula would round small values to zero."
    ),
    log_pattern=r"Unknown operator: (Log1p|Expm1)",
    repairs=(repair(("Log1p", "Expm1"), rewrite, "use a hyperbolic identity near zero"),),
)
