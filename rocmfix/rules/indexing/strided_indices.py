import math

from rocmfix.graph.operator_classes import BROADCASTING, RESHAPES, UNARY, VIEWS
from rocmfix.rules import Builder, Mend, Refusal, Rule, Site, Symptom, Value, detector, is_op, origins, precaution
from rocmfix.rules.barriers import gathered, with_inputs
from rocmfix.rules.hazard import predictor
from rocmfix.rules.shapes.layout import sizes

_OPS = ("GatherND", "ScatterND")


def _message(view: str) -> str:
    return f"Its indices come from a {view}, and the GPU kernel reads them as if they lay in plain order."


def detect(site: Site, symptom: Symptom) -> str | None:
    ancestors = site.facts.model.ancestors([source.index]) if (source := site.producer(site.input(1))) else ()
    views = [each.op_type for each in symptom.group if each.index in ancestors and is_op(each, *VIEWS)]
    if views and symptom.in_gpu_pipeline:
        return _message(views[-1])
    return None


def rewrite(site: Site, b: Builder) -> list[Value]:
    indices = site.input(1)
    if not site.producer(indices):
        raise Refusal
    return with_inputs(site, b, {indices.name: gathered(b, indices)})


def _keeping_layout(site: Site) -> list[Value]:
    """The operands whose strides can reach the result."""
    if site.op_type in VIEWS | RESHAPES | UNARY:
        return [site.input(0)]
    if site.op_type in BROADCASTING or site.op_type == "Concat":
        return [each for each in site.inputs if each and each.rank == site.output().rank]
    return []


def _is_strided(view: Site) -> bool:
    before, after = sizes(view.input(0)), sizes(view.output())
    if before is None or after is None:
        return True
    if view.op_type == "Transpose":
        moved = [axis for axis in view.attr("perm", range(len(before))[::-1]) if before[axis] > 1]
        return moved != sorted(moved)
    if view.op_type == "Expand":
        return math.prod(before) != math.prod(after)
    steps = view.optional(4)
    if steps and (steps.constant is None or (steps.array != 1).any()):
        return True
    # A cut of the outermost axis is one block of memory.
    return any(size != before[axis] and math.prod(after[:axis]) > 1 for axis, size in enumerate(after))


def predict(site: Site) -> str | None:
    def without_joins(maker: Site) -> list[Value]:
        return [] if maker.op_type == "Concat" else _keeping_layout(maker)

    # `x[mask]` is first a matter for `data-dependent-shape`, whose repair needs to see the pattern whole.
    makers = (site.producer(each) for each in origins.upstream(site, site.input(1), _keeping_layout))
    if any(maker and is_op(maker, "NonZero") and not origins.is_fixed(site, maker.output()) for maker in makers):
        return None
    # A Concat closes gaps and ends a broadcast, but keeps the order of its inputs' axes.
    for views, operands in ((VIEWS, without_joins), (("Transpose",), _keeping_layout)):
        for each in origins.upstream(site, site.input(1), operands):
            view = None if origins.is_fixed(site, each) else site.producer(each)
            if view and is_op(view, *views) and _is_strided(view):
                return _message(view.op_type)
    return None


RULE = Rule(
    code="strided-indices",
    title="GatherND and ScatterND misread transposed or sliced indices",
    what="""On a GPU they use wrong positions with no message, or stop with a memory access fault. PyTorch exports
        `x[mask]` with such a Transpose.""",
    why="""A Transpose or a Slice only changes a tensor's strides, and pointwise operators keep their order. The two
        kernels ignore the strides of their indices.""",
    releases="The kernels read them this way from ROCm 5.2 to 7.2. Seen on 7.1.1, on the simulator.",
    mend=Mend("7.14", "ScatterND", lambda site: site.op_type == "ScatterND"),
    at_export="Stack the coordinates along the last axis, for example with `torch.stack(coordinates, -1)`.",
    with_rocmfix="""`rocmfix fix` copies the indices into plain order. It does so wherever such strides can reach them,
        on `ref` too.""",
    detect=detector(_OPS, detect),
    predict=predictor(_OPS, predict),
    repairs=(precaution(_OPS, rewrite, "copy its indices into plain order"),),
    spans_nodes=True,
)
