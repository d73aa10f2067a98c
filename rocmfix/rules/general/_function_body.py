"""Writes a function's body out in place of the node that calls it."""

import dataclasses

import onnx
from onnx import AttributeProto, FunctionProto, NodeProto

from rocmfix.graph import edit, protos
from rocmfix.rules import Builder, Refusal, Site, Value


def local_function(site: Site) -> FunctionProto | None:
    called = (site.node.domain, site.op_type, site.node.overload)
    return next(
        (each for each in site.model.proto.functions if (each.domain, each.name, each.overload) == called), None
    )


def inline_local(site: Site, b: Builder) -> list[Value | None]:
    function = local_function(site)
    if function is None:
        raise Refusal("")
    return _instantiate(site, b, function, list(function.attribute_proto), is_users=True)


def expand_definition(site: Site, b: Builder) -> list[Value | None]:
    schema = protos.find_schema(site.node, site.model.opsets)
    if schema is None or local_function(site):
        raise Refusal("")
    defaults = [each.default_value for each in schema.attributes.values() if each.default_value.type]
    return _instantiate(site, b, _definition(site, schema), defaults, is_users=False)


def _definition(site: Site, schema: onnx.defs.OpSchema) -> FunctionProto:
    """The body written for the newest opset that the model has reached."""
    plain = [each for each in schema.function_opset_versions if each <= site.opset]  # type: ignore[attr-defined]
    typed = [each for each in schema.context_dependent_function_opset_versions if each <= site.opset]  # type: ignore[attr-defined]
    if plain:
        return FunctionProto.FromString(schema.get_function_with_opset_version(max(plain)))  # type: ignore[attr-defined]
    if not typed:
        raise Refusal("")
    types = [value.spec.value_info("").type if value and value.spec else onnx.TypeProto() for value in site.inputs]
    try:
        body = schema.get_context_dependent_function_with_opset_version(  # type: ignore[attr-defined]
            max(typed), site.node.SerializeToString(), [each.SerializeToString() for each in types]
        )
    except (ValueError, RuntimeError, IndexError) as error:
        raise Refusal(f"ONNX defines no body for this form of {site.op_type}: {error}") from None
    function = FunctionProto.FromString(body)
    if not function.node:
        raise Refusal(f"ONNX defines no body for this form of {site.op_type}")
    return function


def _instantiate(
    site: Site, b: Builder, function: FunctionProto, defaults: list[AttributeProto], *, is_users: bool
) -> list[Value | None]:
    arguments = {each.name: each for each in (*defaults, *site.node.attribute)}
    names = dict.fromkeys(function.input, "") | dict(zip(function.input, site.node.input, strict=False))
    nodes = list(onnx.GraphProto(node=function.node).node)
    for node in nodes:
        names |= {name: b.name(name) for name in node.output if name and name not in names}
    call = site.model.origin(site.index)
    for node in nodes:
        for each in protos.all_nodes_of(node):
            _resolve_attributes(each, arguments)
            inner = site.model.origins.get(each.name) if is_users else None
            each.name = b.name(each.name or each.op_type)
            if inner:
                b.origins[each.name] = dataclasses.replace(inner, parents=(*call.parents, call, *inner.parents))
        edit.rename_bodies_apart(node, b.name)
        edit.rename_in_node(node, names)
        b.nodes.append(node)
    b.imports |= {protos.domain_of(entry): entry.version for entry in function.opset_import}
    return [Value(b, names[name], None) if names.get(name) else None for name in function.output]


def _resolve_attributes(node: NodeProto, arguments: dict[str, AttributeProto]) -> None:
    protos.keep_items(node.attribute, lambda each: not each.ref_attr_name or each.ref_attr_name in arguments)
    for attribute in node.attribute:
        if attribute.ref_attr_name:
            name = attribute.name
            attribute.CopyFrom(arguments[attribute.ref_attr_name])
            attribute.name = name
