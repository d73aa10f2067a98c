from onnx import NodeProto

from rocmfix.graph import protos
from rocmfix.graph.branches import BRANCHES
from rocmfix.graph.operator_classes import CONTROL_FLOW
from rocmfix.rules import Builder, Refusal, Repair, Rule, Site, Value, saying
from rocmfix.rules.shapes.layout import packed
from rocmfix.rules.structure._containers import tensor
from rocmfix.rules.structure._flatten import Flattener, Items, outer_scope
from rocmfix.rules.structure.if_branch_shapes import describe_mismatch

# A condition may be all that keeps these from reading out of bounds, dividing by zero or running for ever.
_GUARDED = ("Gather", "Scatter", "TensorScatter", "Div", "Mod", "Loop")
_MOST_LEVELS_ONE_BY_ONE = 3
_MESSAGE = "MIGraphX names a body after its node's position, and two bodies nested in different graphs get one name."


def unnest(site: Site, b: Builder) -> list[Value]:
    if site.domain or not any(each.op_type in CONTROL_FLOW for each in protos.inner_nodes(site.node)):
        raise Refusal("its branches hold no further If, Loop or Scan")
    if protos.nesting(site.node) > _MOST_LEVELS_ONE_BY_ONE:
        return _selected(site, b, _Selecting(site, b), site.node, outer_scope([site]))
    return compute_both(site, b)


class _Selecting(Flattener):
    """Also computes both branches of each If inside, since a repair for each level would take too long."""

    def play(self, node: NodeProto, scope: Items, *, insist: bool = False) -> None:
        if node.op_type == "If" and tensor(scope[node.input[0]]).constant is None:
            scope.update(zip(node.output, _selected(self._site, self.b, self, node, scope), strict=False))
        else:
            super().play(node, scope, insist=insist)


def compute_both(site: Site, b: Builder) -> list[Value]:
    if site.domain:
        raise Refusal
    return _selected(site, b, Flattener(site, b), site.node, outer_scope([site]))


def _selected(site: Site, b: Builder, flattener: Flattener, choice: NodeProto, scope: Items) -> list[Value]:
    then, otherwise = ([tensor(v) for v in flattener.call(protos.bodies(choice)[name], [], scope)] for name in BRANCHES)
    if mismatch := describe_mismatch(site, then, otherwise):
        raise Refusal(mismatch)
    constants = {each.name for each in b.initializers} | site.facts.dependence.fixed
    for node in b.nodes:
        if node.op_type.startswith(_GUARDED) and (node.op_type == "Loop" or node.input[1] not in constants):
            raise Refusal(f"a branch holds a {node.op_type} that may be unsafe to run when the branch is not taken")
    condition = packed(b, tensor(scope[choice.input[0]]), ())
    return [b.Where(condition, first, second) for first, second in zip(then, otherwise, strict=True)]


RULE = Rule(
    code="nested-control-flow",
    title="Nested bodies get the same internal name",
    what="Parsing aborts with ``Assertion `not contains(impl->modules, name)' failed``.",
    why="""MIGraphX names a body after its operator and the number of instructions before it in the enclosing graph.
        Two branches that each begin with an If therefore get the same name.""",
    releases="Seen on ROCm 7.1.1, in a build with assertions.",
    at_export="Flatten the conditions, or compute both values and choose with `torch.where`.",
    with_rocmfix="`rocmfix fix` computes both branches of the outer If and selects the result, or unrolls a Loop.",
    detect=saying(CONTROL_FLOW, {"impl->modules, name": _MESSAGE}),
    log_pattern=r"not contains\(impl->modules, name\)",
    repairs=(Repair(("If",), unnest, "compute both branches and select"),),
)
