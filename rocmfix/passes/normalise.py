"""Changes to how a model is stored that leave what it computes alone."""

from dataclasses import replace

from onnx import ModelProto, helper, numpy_helper

from rocmfix.findings import Change
from rocmfix.graph import edit, protos, save, tensors
from rocmfix.graph.model import Model
from rocmfix.passes.draft import Draft
from rocmfix.rules.general import foreign_opset_version
from rocmfix.rules.site import GraphFacts

_LARGEST_FOLDED_BYTES = 256 << 10
_MOST_FOLDED_BYTES = 2 << 20


def normalise(draft: Draft) -> Draft:
    """The changes listed are those that alter what MIGraphX does."""
    model, proto = draft.model, draft.model.copy_proto()
    graph, changes = proto.graph, []
    proto.ir_version = max(proto.ir_version, 4)
    graph.name = graph.name or "graph"
    protos.keep_items(graph.input, lambda value: value.name in model.inputs)
    # The shapes noted in the file may be stale. Only those of custom operators cannot be inferred again.
    custom = {name for node in graph.node if not protos.find_schema(node, model.opsets) for name in node.output}
    protos.keep_items(graph.value_info, lambda value: value.name in custom)
    for value in graph.output:
        for dim in () if value.name in custom else value.type.tensor_type.shape.dim:
            dim.Clear()
    edit.prune(graph)
    if save.order_external_keys(proto):
        changes.append(_change("external-data-key-order", "order the external-data keys as location, offset, length"))
    if _densify(proto, model):
        changes.append(_change("sparse-constant", "store the sparse initializers dense"))
    dropped = edit.drop_unused_imports(proto)
    if any(model.opsets[domain] > model.opsets.get("", 0) for domain in dropped):
        changes.append(_change(foreign_opset_version.RULE.code, f"drop the unused opset imports {', '.join(dropped)}"))
    return replace(draft, model=model.derive(proto)).adding(changes=changes)


def fold_constants(facts: GraphFacts) -> Model:
    """Store each computed constant that is small. A large one stays computed, from inputs that are stored."""
    model, fixed = facts.model, facts.dependence.fixed
    folds = [fixed.issuperset(writes) for writes in model.writes]
    used = (name for reads, is_constant in zip(model.reads, folds, strict=True) if not is_constant for name in reads)
    pending = list(dict.fromkeys([*used, *model.outputs]))
    seen, stored, room = set(pending), {}, _MOST_FOLDED_BYTES
    for name in pending:
        if name not in fixed or name not in model.producer:
            continue
        index, spec = model.producer[name], facts.spec(name)
        size = spec.size * spec.dtype.itemsize if spec else 0
        stays = _is_dequantized(model, index) or size > min(max(room, 1024), _LARGEST_FOLDED_BYTES)
        array = None if stays or name in model.stored else facts.values.array(name)
        if array is None:
            pending += [each for each in model.reads[index] if each not in seen]
            seen.update(model.reads[index])
        else:
            stored[name], room = array, room - size
    if not stored:
        return model
    proto = model.copy_proto()
    graph, origins = proto.graph, {}
    for node in graph.node:
        node.output[:] = [facts.fresh(name) if name in stored else name for name in node.output]
    for name, array in stored.items():
        held = facts.fresh(name) if name in model.outputs else name
        graph.initializer.append(numpy_helper.from_array(array, held))
        if held != name:
            graph.node.insert(0, helper.make_node("Identity", [held], [name], facts.fresh(f"{name}/Identity")))
            origins[graph.node[0].name] = model.origin(model.producer[name])
    empty = {name for name, array in stored.items() if not array.size}
    for node in graph.node:
        if node.op_type == "Concat" and not empty.issuperset(node.input):
            node.input[:] = [name for name in node.input if name not in empty]
    edit.prune(graph)
    return model.derive(proto, origins)


def _is_dequantized(model: Model, index: int) -> bool:
    """Folding such weights, or a view of them, would turn a quantized model into a float one."""
    node = model.nodes[index]
    while node.op_type in ("Reshape", "Slice", "Transpose") and node.input[0] in model.producer:
        node = model.nodes[model.producer[node.input[0]]]
    return bool(node.op_type == "DequantizeLinear")


def _densify(proto: ModelProto, model: Model) -> bool:
    found = False
    for graph in protos.all_graphs(proto.graph):
        for sparse in graph.sparse_initializer:
            graph.initializer.append(
                numpy_helper.from_array(tensors.to_array(sparse, model.folder), sparse.values.name)
            )
            found = True
        del graph.sparse_initializer[:]
    return found


def _change(rule: str, description: str) -> Change:
    return Change(node=None, rule=rule, description=description, exactness="exact")
