import shlex

from onnx import numpy_helper

from rocmfix.graph import tensors
from rocmfix.graph.branches import BRANCHES, inlined
from rocmfix.graph.protos import bodies
from rocmfix.rules import Builder, Mend, Refusal, Repair, Rule, Site, Symptom, Value, detector
from rocmfix.rules.barriers import gathered
from rocmfix.rules.shapes.layout import packed, sizes
from rocmfix.rules.structure._rebuild import BodyBuilder, rebuilt_if


def detect(site: Site, symptom: Symptom) -> str | None:
    if "must have same output" not in symptom.said:
        return None
    if site.input(0).constant is not None:
        return "Its condition is constant, but this MIGraphX still needs both branches to return the same shapes."
    try:
        mismatch = _mismatch(site)
    except Refusal:
        return "MIGraphX needs both branches to return the same sizes and strides, and these do not."
    if mismatch:
        return f"MIGraphX needs one shape for each result, but {mismatch}."
    return "Its branches return the same shapes with different strides, such as a transposed view, which MIGraphX bars."


def _mismatch(site: Site) -> str | None:
    return describe_mismatch(site, *(BodyBuilder(site).play(bodies(site.node)[name], []) for name in BRANCHES))


def _differs_only_in_strides(site: Site) -> bool:
    then, otherwise = (BodyBuilder(site).play(bodies(site.node)[name], []) for name in BRANCHES)
    shapes = [sizes(each) for each in then]
    return None not in shapes and shapes == [sizes(each) for each in otherwise]


def describe_mismatch(site: Site, then: list[Value], otherwise: list[Value]) -> str | None:
    for first, second in zip(then, otherwise, strict=False):
        if None not in (sizes(first), sizes(second)) and sizes(first) != sizes(second):
            condition = site.node.input[0]
            upstream = site.model.ancestors([site.model.producer[condition]] if site.producer(site.input(0)) else [])
            read = {condition, *(name for index in upstream for name in site.model.reads[index])}
            pins = (
                " ".join(shlex.join(["--pin", f"{name}=VALUE"]) for name in site.model.inputs if name in read)
                or "--pin"
            )
            return f"its branches return {first.spec} and {second.spec}; if one is always taken, choose it with {pins}"
    return None


def inline_branch(site: Site, b: Builder) -> list[Value]:
    if site.domain or site.input(0).constant is None:
        raise Refusal("its condition is not constant")
    body = inlined(site.node, site.input(0).scalar, b.name, site.facts.fresh)
    b.nodes += body.node
    b.initializers += body.initializer
    for sparse in body.sparse_initializer:
        b.initializers.append(numpy_helper.from_array(tensors.to_array(sparse, site.model.folder), sparse.values.name))
    return [Value(b, name, None) for name in site.node.output]


def _copied(b: Builder, value: Value) -> Value:
    """The GPU target's optimizer would remove a Reshape, and bring the strides back."""
    return packed(b, value) if value.spec and sizes(value) is not None and value.spec.size <= 1 else gathered(b, value)


def pack_results(site: Site, b: Builder) -> list[Value]:
    if site.input(0).constant is not None:
        raise Refusal("its condition is constant")
    if mismatch := _mismatch(site):
        raise Refusal(mismatch)
    return rebuilt_if(site, b, _copied)


RULE = Rule(
    code="if-branch-shapes",
    title="The branches of an If return different shapes",
    what="Parsing stops with `then and else sub_grahps must have same output shapes`.",
    why="""MIGraphX gives each result of an If one shape, and its shapes include strides. So a branch that ends in a
        Transpose, Slice or Expand can differ from the other though ONNX sees the same shape.""",
    releases="""From ROCm 5.2 to 7.2. In 5.6 and later, an If with a constant condition is replaced by the branch taken.
        Seen on 7.1.1, on `ref` and on the simulator (gfx90a).""",
    mend=Mend("7.2", "branches that differ only in their strides", _differs_only_in_strides),
    at_export="Export one model for each branch, or pad both results to one shape.",
    with_rocmfix="""`rocmfix fix` copies both results to plain strides, and inlines the branch that a constant condition
        takes. Where the shapes truly differ, `--pin` the input that decides the condition.""",
    detect=detector(("If",), detect),
    log_pattern=r"then and else sub_gra\w+ must have same output",
    repairs=(
        Repair(("If",), inline_branch, "inline the branch that is always taken", exposes=True),
        Repair(("If",), pack_results, "give both branches' results plain strides"),
    ),
)
