from rocmfix.rules import Builder, Refusal, Rule, Site, Symptom, Value, detector, is_op, repair
from rocmfix.rules.barriers import maximum, with_inputs


def _reads_two_reshapes(site: Site) -> bool:
    sources = (site.producer(value) for value in site.inputs if value)
    return all(source and is_op(source, "Reshape") for source in sources)


def detect(site: Site, symptom: Symptom) -> str | None:
    if "Wrong number of elements for reshape" in symptom.said and symptom.group and _reads_two_reshapes(site):
        return "The optimizer moves both Reshapes after the product, though they split its rows and columns."
    return None


def rewrite(site: Site, b: Builder) -> list[Value]:
    if not _reads_two_reshapes(site):
        raise Refusal
    return with_inputs(site, b, {site.input(0).name: maximum(b, site.input(0))})


RULE = Rule(
    code="product-of-reshapes",
    title="A MatMul reads two Reshapes",
    what="Compiling stops with `Wrong number of elements for reshape`.",
    why="""`simplify_reshapes` multiplies the tensors as they were before the Reshapes, and reshapes the result. It
        checks only the summed axis and the batch axes before the Reshapes. That is wrong where the Reshapes move rows
        or columns into the batch.""",
    releases="Seen on 7.1.1, on the simulator.",
    at_export="Put a pointwise operator, such as the attention scale, between one Reshape and the MatMul.",
    with_rocmfix="`rocmfix fix` puts a barrier between the first Reshape and the MatMul.",
    detect=detector(("MatMul",), detect),
    repairs=(repair(("MatMul",), rewrite, "keep the Reshapes before it"),),
    spans_nodes=True,
)
