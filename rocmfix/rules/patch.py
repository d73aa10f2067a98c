"""Turns a rewrite into nodes, and puts nodes into a model."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from onnx import NodeProto, TensorProto, helper

from rocmfix.findings import NodeRef
from rocmfix.graph import edit, protos
from rocmfix.graph.load import sort_nodes
from rocmfix.graph.model import Model, Origins
from rocmfix.rules.builder import Builder, Refusal, Value
from rocmfix.rules.rule import Repair
from rocmfix.rules.site import GraphFacts, Site


@dataclass(frozen=True)
class Patch:
    replaced: tuple[int, ...]
    nodes: list[NodeProto]
    """They write the replaced nodes' outputs, under the same names."""
    initializers: list[TensorProto]
    caveat: str | None = None
    imports: dict[str, int] = field(default_factory=dict)
    origins: Origins = field(default_factory=dict)
    """For the nodes that do not stand for the first of the replaced ones."""

    def origins_in(self, model: Model) -> Origins:
        """What each of its nodes stands for. One that the model already has keeps its origin."""
        names = (each.name for node in self.nodes for each in protos.all_nodes_of(node))
        replaced = model.origin(self.replaced[0])
        return {name: self.origins.get(name) or model.origins.get(name, replaced) for name in names}


def draft(repair: Repair, facts: GraphFacts, index: int, group: Iterable[int] = ()) -> Patch:
    """Raises Refusal. Nothing is verified yet."""
    site = facts.site(index)
    site.group = tuple(group)
    builder, model = site.builder, facts.model
    result = repair.rewrite(site, builder)
    if isinstance(result, Mapping):
        if not (values := dict(result)):
            raise Refusal
        replaced = tuple(sorted({model.producer[name] for name in values} | _tied_by_containers(site)))
    else:
        listed = [result] if isinstance(result, Value) else result
        replaced = (index,)
        values = {name: value for name, value in zip(site.node.output, listed, strict=False) if name and value}
    _take_over_outputs(builder, model, replaced, values)
    return Patch(replaced, builder.nodes, builder.initializers, site.caveat, builder.imports, builder.origins)


def _take_over_outputs(builder: Builder, model: Model, replaced: tuple[int, ...], values: Mapping[str, Value]) -> None:
    """The builder's nodes come to write the tensors of the replaced nodes."""
    made = {name for node in builder.nodes for name in node.output}
    names: dict[str, str] = {}
    for name in (name for each in replaced for name in model.writes[each]):
        if name not in values:
            if name in model.outputs or not set(replaced).issuperset(model.consumers.get(name, ())):
                raise Refusal(f"it does not compute the output '{name}'")
            continue
        source = values[name].name
        if source in made and source not in names:
            names[source] = name
        else:
            builder.nodes.append(helper.make_node("Identity", [source], [name], builder.name("Identity")))
    for node in builder.nodes:
        edit.rename_in_node(node, names)


def _tied_by_containers(site: Site) -> set[int]:
    return {each.index for each in site.cluster} if len(site.cluster) > 1 else set()


def apply(model: Model, patches: Iterable[Patch]) -> Model:
    """A new model. The new nodes stand for the node of the user's file that they replace."""
    proto = model.copy_proto()
    graph = proto.graph
    replacements: dict[int, list[NodeProto]] = {}
    origins: dict[str, NodeRef] = {}
    for patch in patches:
        replacements.update({index: [] for index in patch.replaced})
        replacements[patch.replaced[-1]] = patch.nodes
        graph.initializer.extend(patch.initializers)
        edit.add_imports(proto, patch.imports)
        origins |= patch.origins_in(model)
    nodes = [new for index, node in enumerate(model.nodes) for new in replacements.get(index, [node])]
    protos.replace_items(graph.node, nodes)
    edit.raise_ir_version(proto)
    sort_nodes(graph)
    edit.prune(graph)
    return model.derive(proto, origins)
