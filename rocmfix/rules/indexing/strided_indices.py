from rocmfix.rules import Builder, Refusal, Rule, Site, Symptom, Value, detector, is_op, repair
from rocmfix.rules.barriers import gathered, with_inputs

_OPS = ("GatherND", "ScatterND")
_VIEWS = ("Transpose", "Slice", "Split", "Expand")


def detect(site: Site, symptom: Symptom) -> str | None:
    ancestors = site.facts.model.ancestors([source.index]) if (source := site.producer(site.input(1))) else ()
    views = [each.op_type for each in symptom.group if each.index in ancestors and is_op(each, *_VIEWS)]
    if views and symptom.in_gpu_pipeline:
        return f"Its indices come from a {views[-1]}, and the GPU kernel reads them as if they lay in plain order."
    return None


def rewrite(site: Site, b: Builder) -> list[Value]:
    indices = site.input(1)
    if not site.producer(indices):
        raise Refusal
    return with_inputs(site, b, {indices.name: gathered(b, indices)})


RULE = Rule(
    code="strided-indices",
    title="GatherND and ScatterND misread transposed or sliced indices",
    what="""On a GPU they use wrong positions with no message, or stop with a memory access fault. PyTorch exports
        `x[mask]` with such a Transpose.""",
    why="""A Transpose or a Slice only changes a tensor's strides, and pointwise operators keep their order. The two
        kernels ignore the strides of their indices.""",
    releases="The kernels read them this way from ROCm 5.2 to 7.2. Seen on 7.1.1, on the simulator.",
    at_export="Stack the coordinates along the last axis, for example with `torch.stack(coordinates, -1)`.",
    with_rocmfix="`rocmfix fix` copies the indices into plain order.",
    detect=detector(_OPS, detect),
    repairs=(repair(_OPS, rewrite, "copy its indices into plain order"),),
    spans_nodes=True,
)
