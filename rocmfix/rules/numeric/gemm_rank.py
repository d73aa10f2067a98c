from rocmfix.rules import Builder, Refusal, Rule, Site, Symptom, Value, detector, maths, repair


def detect(site: Site, symptom: Symptom) -> str | None:
    if "should be rank 2" not in symptom.said:
        return None
    rank = site.input(0).rank
    if rank != 2:
        return f"MIGraphX's Gemm takes only matrices, and A has rank {rank}."
    if any(each and each.spec and not each.spec.size for each in site.inputs[:2]):
        return "MIGraphX's Gemm takes only matrices, and it reads an empty constant as rank 0."
    return None


def rewrite(site: Site, b: Builder) -> Value:
    left, right, bias = site.input(0), site.input(1), site.optional(2)
    alpha, beta = site.attr("alpha"), site.attr("beta")
    if left.dtype.kind in "iu" and (alpha % 1 or beta % 1):
        raise Refusal("it scales integers by a fraction, and ONNX does not say how that rounds")
    if any(each.spec and not each.spec.size for each in (left, right)):
        product = maths.filled(b, site.output().shape, 0, left.dtype)
        if 0 in site.output().shape:
            return product
    else:
        left = maths.swap_last_axes(b, left) if site.attr("transA") else left
        right = maths.swap_last_axes(b, right) if site.attr("transB") else right
        product = maths.scaled(left @ right, alpha)
    return product + maths.scaled(bias, beta) if bias and beta else product


RULE = Rule(
    code="gemm-rank",
    title="Gemm takes only matrices",
    what="Parsing stops with `A and B should be rank 2` at a Gemm whose A is a vector or a batch, or whose B is empty.",
    why="Opset 29 lets A have any rank. MIGraphX keeps to the older definition.",
    releases="From ROCm 5.7 or earlier to 7.2.",
    at_export="Export at an opset below 29, where a batched linear layer becomes MatMul and Add.",
    with_rocmfix="`fix` uses MatMul and Add.",
    detect=detector(("Gemm",), detect),
    log_pattern=r"A and B should be rank 2",
    repairs=(repair(("Gemm",), rewrite, "use MatMul and Add"),),
)
