"""The bounded model as a whole: its size inputs and outputs, and its caches."""

import functools
import re
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from onnx import helper

from rocmfix.errors import InputError
from rocmfix.graph import edit, protos
from rocmfix.graph.load import sort_nodes
from rocmfix.graph.model import Model
from rocmfix.graph.tensors import Spec
from rocmfix.inputs.ranges import Ranges
from rocmfix.inputs.sizes import Shapes
from rocmfix.passes.bound import size
from rocmfix.passes.bound.bounder import Bounder, Seen
from rocmfix.passes.bound.interface import size_name
from rocmfix.passes.bound.operators import HANDLERS
from rocmfix.passes.bound.size import Domain, Number, Variable
from rocmfix.passes.bound.tensor import Tensor
from rocmfix.rules import Refusal, Value

_SIZE = Spec(np.dtype(np.int32), (1,))
_CACHE_NAME = re.compile(r"past|present|cache|kv", re.IGNORECASE)


@dataclass(frozen=True)
class Rewritten:
    model: Model
    variables: dict[str, Variable]
    """By the name of the input that gives each."""
    domain: Domain
    caches: dict[str, str]
    """For each cache output, its input."""


@dataclass(frozen=True)
class _Cache:
    input: str
    axis: int


def bounded(model: Model, shapes: Shapes, ranges: Ranges, max_length: int | None, seen: Seen) -> Rewritten:
    """`shapes` has the upper sizes. Raises CannotBound for a node, and Refusal for the model as a whole."""
    if others := model.inputs.keys() - shapes.keys():
        raise Refusal(f"its input '{min(others)}' is not a tensor")
    variables = {size_name(*each.places[0]): Variable(each.name, each.low, each.high) for each in ranges}
    if taken := variables.keys() & protos.defined_names(model.proto.graph):
        raise InputError(f"the model already has a tensor named '{min(taken)}'; is it bounded already?")
    placed = {place: variables[size_name(*each.places[0])] for each in ranges for place in each.places}
    specs, domain = {name: Spec(model.input_specs[name].dtype, shape) for name, shape in shapes.items()}, Domain()

    def walk() -> Bounder:
        c = Bounder(model, HANDLERS, domain, max_length, seen)
        for name, variable in variables.items():
            given = Value(c.b, name, _SIZE)
            c.b.define(variable, clamped := c.b.clamp(given, variable.low, variable.high))
            c.overflows.append(c.b.Or(c.b.less(given, clamped), c.b.less(clamped, given)))
        for name, shape in shapes.items():
            sizes = [placed[name, axis].size if (name, axis) in placed else n for axis, n in enumerate(shape)]
            c.scope[name] = Tensor.of(Value(c.b, name, specs[name]), sizes)
        c.play(model.nodes)
        return c

    c = walk()
    if caches := _caches(c, model):
        for name, cache in caches.items():
            room = shapes[cache.input][cache.axis]
            domain.require(size.less(c.scope[name].sizes[cache.axis], room + 1), f"'{name}' does not fit in its cache")
        c = walk()  # the buffers are smaller now
    return Rewritten(
        _assembled(c, model, specs | dict.fromkeys(variables, _SIZE), _outputs(c, model, caches)),
        variables,
        domain,
        {name: cache.input for name, cache in caches.items()},
    )


def _caches(c: Bounder, model: Model) -> dict[str, _Cache]:
    """A cache output is an input with more positions. Its name says so, or the model reads what it appended to."""
    found: dict[str, _Cache] = {}
    for name in model.outputs:
        result = c.scope[name]
        for source in sorted(model.inputs, key=lambda each: c.scope[each] is not result.extends):
            x, is_named = c.scope[source], _CACHE_NAME.search(source) and _CACHE_NAME.search(name)
            is_likely = is_named or (result.extends is x and result.is_read)
            if is_likely and (x.dtype, x.rank) == (result.dtype, result.rank):
                axes = [axis for axis in range(x.rank) if not c.domain.same(x.sizes[axis], result.sizes[axis])]
                is_longer = all(c.domain.always(size.less(x.sizes[axis], result.sizes[axis])) for axis in axes)
                if is_longer and len(x.ranged(axes)) == len(axes) == 1:
                    found.setdefault(name, _Cache(source, axes[0]))
    return found


def _outputs(c: Bounder, model: Model, caches: Mapping[str, _Cache]) -> dict[str, Value]:
    """The original's, with zeros in their padding. Then their sizes, which are past the bound after an overflow."""
    b, results, lengths = c.b, dict[str, Value](), dict[str, tuple[Number, int]]()
    for name in model.outputs:
        x = c.scope[name]
        with b.writing(name):
            if cache := caches.get(name):
                x = Tensor.of(c.fit(x.value, c.scope[cache.input].value.shape), x.sizes)
                c.overflows.append(b.less(x.value.dim(cache.axis), x.sizes[cache.axis]))
            elif name not in model.inputs:
                x = c.tensor(x.value, x.sizes)
            results[name] = x.value if name in model.inputs else c.filled(x)
        lengths |= {size_name(name, axis): (x.sizes[axis], x.value.dim(axis)) for axis in x.ranged()}
    if c.may_cut_short and not lengths:
        if not (shaped := [name for name, each in results.items() if each.rank]):
            raise Refusal("every output is a scalar, so none could tell when --max-length is too small")
        lengths[size_name(shaped[0], 0)] = results[shaped[0]].dim(0), results[shaped[0]].dim(0)
    is_over = functools.reduce(b.Or, c.overflows) if c.overflows else b.integer(False)
    return results | {name: b.where(is_over, room + 1, length) for name, (length, room) in lengths.items()}


def _assembled(c: Bounder, model: Model, inputs: Mapping[str, Spec], results: Mapping[str, Value]) -> Model:
    b, proto = c.b, model.copy_proto()
    graph = proto.graph
    for name in (name for name in results if name not in inputs and name not in model.initializers):
        b.nodes.append(helper.make_node("Identity", [results[name].name], [name], b.name("Identity")))
    protos.replace_items(graph.node, b.nodes)
    protos.replace_items(graph.input, [spec.value_info(name) for name, spec in inputs.items()])
    protos.replace_items(graph.output, [Spec(x.dtype, x.shape).value_info(name) for name, x in results.items()])
    graph.initializer.extend(b.initializers)
    del graph.value_info[:]
    proto.ir_version = max(proto.ir_version, 4)
    edit.add_imports(proto, b.imports)
    sort_nodes(graph)
    for each in reversed(list(protos.all_graphs(graph))):
        edit.prune(each)
    return model.derive(proto)
