from rocmfix.rules import Builder, Rule, Site, Symptom, Value, detector, is_op, origins, precaution
from rocmfix.rules.hazard import predictor
from rocmfix.rules.shapes.layout import packed, sizes


def _holds_one_element(site: Site) -> bool:
    return sizes(site.input(0)) in ((), (1,))


def _detect(site: Site, symptom: Symptom) -> str | None:
    is_about_rank = "same_ndims" in symptom.said or symptom.differs_in("shape")
    has_parsed = not (symptom.failure and symptom.failure.stage == "parse")
    if symptom.in_gpu_pipeline and symptom.group and is_about_rank and has_parsed and _holds_one_element(site):
        return (
            f"MIGraphX's optimizer changes the stride of '{site.input(0).name}', which is how it tells a scalar from "
            f"a vector. The Unsqueeze after it then gives another rank."
        )
    return None


def reshape_instead(site: Site, b: Builder) -> Value:
    return packed(b, site.input(0), site.output().shape)


def _predict(site: Site) -> str | None:
    """The stride of an element-wise result follows its operands', so it takes two to change it."""
    maker = origins.maker_of(site, site.input(0)) if sizes(site.input(0)) == () else None
    if maker is None or not is_op(maker, "Add", "Div", "Max", "Min", "Mul", "Pow", "Sub", "Where"):
        return None
    operands = {each.name for each in maker.inputs if each and not origins.is_fixed(site, each)}
    sources = (source for name in operands if (source := origins.maker_of(site, site.value(name))))
    if len(operands) > 1 and any(is_op(source, "MatMul", "Einsum") for source in sources):
        return f"A GPU's optimizer can change the stride of the scalar '{site.input(0).name}', and so this node's rank."
    return None


RULE = Rule(
    code="unsqueezed-scalar",
    spans_nodes=True,
    title="An unsqueezed scalar changes its rank in the optimizer",
    what="""A model that stacks scalars parses, and then compiling stops with `concat: Number of dimensions do not
        match`.""",
    why="""MIGraphX stores a scalar as one element with stride 0, and Unsqueeze adds no axis to that. The optimizer can
        give the element stride 1. Unsqueeze then adds an axis, and the nodes after it no longer fit.""",
    releases="Seen on 7.1.1, on the simulator (gfx90a). `ref` does not run the optimizer.",
    at_export="Keep such values one-dimensional, or join them with `torch.cat([x.reshape(1), ...])`.",
    with_rocmfix="""`fix` uses a Reshape, whose result does not depend on strides. On `ref` it does so where a dot
        product meets another scalar.""",
    detect=detector(("Unsqueeze",), _detect),
    predict=predictor(("Unsqueeze",), _predict, in_gpu_pipeline=False),
    repairs=(
        precaution(
            ("Unsqueeze",), reshape_instead, "reshape the scalar in place of unsqueezing it", where=_holds_one_element
        ),
    ),
)
