"""The bounded model as a whole: its size inputs and outputs, and its caches."""

import functools
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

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
from rocmfix.passes.bound.domain import Domain
from rocmfix.passes.bound.hosting import Host, HostingBounder
from rocmfix.passes.bound.input_sizes import InputSizes
from rocmfix.passes.bound.interface import APPENDED, size_name
from rocmfix.passes.bound.operators import HANDLERS
from rocmfix.passes.bound.size import Number, Variable
from rocmfix.passes.bound.tensor import Tensor
from rocmfix.rules import Refusal, Value

_SIZE = Spec(np.dtype(np.int32), (1,))
_CACHE_NAME = re.compile(r"past|present|cache|kv", re.IGNORECASE)


@dataclass(frozen=True)
class Rewritten:
    model: Model
    variables: dict[str, Variable]
    """The free ones, by the name of the input that gives each."""
    domain: Domain
    caches: dict[str, str]
    """For each cache output, its input."""
    limited: Mapping[str, Sequence[int] | None]
    """The original's tensors that --max-length bounds, with their axes that vary. None for one inside a body."""
    true_shapes: Mapping[str, tuple[np.dtype[Any], Sequence[Number]]]
    """The type and the sizes of the original's tensors."""
    hosted: dict[str, str | None] = field(default_factory=dict)
    """For a package: the host's nodes, each with why it could not be bounded."""
    overflow: str | None = None
    """For a package: the output that is not 0 in a run that the model cannot serve."""
    appends: dict[str, str] = field(default_factory=dict)
    """For a package: those of the caches that start with their input."""


@dataclass(frozen=True)
class _Cache:
    input: str
    axis: int


def bounded(
    model: Model, shapes: Shapes, ranges: Ranges, max_length: int | None, seen: Seen, host: Host | None = None
) -> Rewritten:
    """`shapes` has the upper sizes. Raises Refusal, which names the node if one is the cause."""
    if others := model.inputs.keys() - shapes.keys():
        raise Refusal(f"its input '{min(others)}' is not a tensor")
    input_sizes = InputSizes(ranges)
    variables, domain = input_sizes.variables, input_sizes.domain()
    size_inputs = [size_name(*each.places[0]) for each in ranges]
    if taken := set(size_inputs) & protos.defined_names(model.proto.graph):
        raise InputError(f"the model already has a tensor named '{min(taken)}'; is it bounded already?")
    specs = {name: Spec(model.input_specs[name].dtype, shape) for name, shape in shapes.items()}

    def walk() -> Bounder:
        parts = model, HANDLERS, domain, max_length, seen
        c = Bounder(*parts) if host is None else HostingBounder(*parts, host)
        _declare_inputs(c, specs, input_sizes)
        c.play_main()
        return c

    c = walk()
    if caches := _caches(c, model):
        for name, cache in caches.items():
            before, after = (c.scope[each].sizes[cache.axis] for each in (cache.input, name))
            domain.require(size.less(after, shapes[cache.input][cache.axis] + 1), f"'{name}' does not fit in its cache")
            domain.require(size.less(before, after))
        c = walk()  # the buffers are smaller now
    inputs, named = specs | dict.fromkeys(size_inputs, _SIZE), {name: cache.input for name, cache in caches.items()}
    limited = {name: c.scope[name].ranged() if name in c.scope else None for name in c.limited}
    found = variables, domain, named, limited, {name: (x.dtype, x.sizes) for name, x in c.scope.items()}
    if not isinstance(c, HostingBounder):
        return Rewritten(_assembled(c, model, inputs, _outputs(c, model, caches)), *found)
    results, overflow = _package_outputs(c, model, caches, crops=bool(host and host.crops_outputs))
    appends = {name: named[name] for name in _appending(c, caches)}
    return Rewritten(_assembled(c, model, inputs, results), *found, c.hosted, overflow, appends)


def _declare_inputs(c: Bounder, specs: Mapping[str, Spec], input_sizes: InputSizes) -> None:
    b = c.b
    for name, variable in input_sizes.variables.items():
        given = Value(b, name, _SIZE)
        b.define(variable, clamped := b.nearest_below(given, variable))
        # A package's runner tests the sizes itself, but an earlier release's tests only their ends.
        if not isinstance(c, HostingBounder) or variable.step > 1:
            c.overflows.append(b.Or(b.less(given, clamped), b.less(clamped, given)))
    for name, total in input_sizes.sums.items():
        c.overflows.append(b.Not(b.Equal(Value(b, name, _SIZE), b.integer(total))))
    for name, spec in specs.items():
        value = Value(b, name, spec)
        sizes = [input_sizes.by_place.get((name, axis), room) for axis, room in enumerate(value.shape)]
        # A sum of fixed sizes is fixed, even if the user gave it a range.
        buffer = [each if isinstance(each, int) else room for each, room in zip(sizes, value.shape, strict=True)]
        c.scope[name] = Tensor.of(c.fit(value, buffer), sizes)


def _caches(c: Bounder, model: Model) -> dict[str, _Cache]:
    """A cache output is an input with more positions. Its name says so, or the model reads what it appended to."""
    found: dict[str, _Cache] = {}
    for name in model.outputs:
        if (result := c.scope.get(name)) is None:
            continue
        for source in sorted(model.inputs, key=lambda each: c.scope[each] is not result.extends):
            x, is_named = c.scope[source], _CACHE_NAME.search(source) and _CACHE_NAME.search(name)
            is_likely = is_named or (result.extends is x and result.is_read)
            if is_likely and (x.dtype, x.rank) == (result.dtype, result.rank):
                axes = [axis for axis in range(x.rank) if not c.domain.same(x.sizes[axis], result.sizes[axis])]
                if len(x.ranged(axes)) == len(axes) == 1 and _grows(c.domain, x.sizes[axes[0]], result.sizes[axes[0]]):
                    found.setdefault(name, _Cache(source, axes[0]))
    return found


def _appending(c: Bounder, caches: Mapping[str, _Cache]) -> dict[str, Value | bool]:
    """The caches that can start with their input, each with when it does."""
    own = {name: c.scope[name] for name, cache in caches.items() if c.scope[name].extends is c.scope[cache.input]}
    return {name: x.keeps_all for name, x in own.items() if x.keeps_all is not False}


def _grows(domain: Domain, before: Number, after: Number) -> bool:
    """It may stop growing when it is long, because a Slice past the end of a table of positions is empty."""
    with domain.assuming(size.equal(before, domain.least(before))):
        grows_at_first = domain.always(size.less(before, after))
    return grows_at_first and domain.always(size.less(before - 1, after))


def _padded_outputs(
    c: Bounder, model: Model, names: Iterable[str], caches: Mapping[str, _Cache]
) -> tuple[dict[str, Value], dict[str, tuple[Number, int]]]:
    """The outputs, with zeros in their padding. Then the true size and the room of each axis that varies."""
    b, results, lengths = c.b, dict[str, Value](), dict[str, tuple[Number, int]]()
    for name in names:
        x = c.scope[name]
        with b.writing(name):
            if cache := caches.get(name):
                results[name] = _cache_output(c, x, cache)
            elif name in model.inputs:
                results[name] = x.value
            else:
                results[name] = c.filled(x := c.tensor(x.value, x.sizes))
        lengths |= {size_name(name, axis): (x.sizes[axis], results[name].dim(axis)) for axis in x.ranged()}
    return results, lengths


def _cache_output(c: Bounder, x: Tensor, cache: _Cache) -> Value:
    """In the buffer of its input."""
    source, axis = c.scope[cache.input], cache.axis
    value = c.fit(x.value, source.value.shape)
    c.overflows.append(c.b.integer(size.less(value.dim(axis), x.sizes[axis])))
    has_zeros = x.zero_axis == axis and value.dim(axis) <= x.value.dim(axis)
    # After one new position, the padding only repeats that position. A package shows it to nobody, so a decoding step
    # is spared a second pass over its caches.
    is_step = x.extends is source and c.domain.same(x.sizes[axis], source.sizes[axis] + 1)
    may_stay = has_zeros or (is_step and isinstance(c, HostingBounder))
    return c.filled(Tensor.of(value, x.sizes), [each for each in range(x.rank) if each != axis or not may_stay])


def _package_outputs(
    c: HostingBounder, model: Model, caches: Mapping[str, _Cache], *, crops: bool
) -> tuple[dict[str, Value], str | None]:
    """Sizes that the original refuses count as an overflow too, so that a run on them gets the original's error."""
    b = c.b
    whole = [name for name in model.outputs if crops or name not in c.scope]
    results, lengths = _padded_outputs(c, model, (name for name in model.outputs if name not in whole), caches)
    results = {name: c.at_true_size(name) if name in whole else results[name] for name in model.outputs}
    results |= {name: b.integer(length) for name, (length, _) in lengths.items()}
    if conditions := [each for each in _appending(c, caches).values() if isinstance(each, Value)]:
        results[APPENDED] = b.cast(functools.reduce(b.And, dict.fromkeys(conditions)), np.int32)
    if not (signs := [*dict.fromkeys(c.overflows), *_refused_sizes(c)]):
        return results, None
    name = b.name("overflow")
    return results | {name: b.cast(functools.reduce(b.Or, signs), np.int32)}, name


def _refused_sizes(c: Bounder) -> list[Value]:
    """Each is true at sizes that the original does not run at."""
    return [c.b.Not(c.b.integer(each)) for each in c.domain.requirements if c.b.can_compute(each)]


def _outputs(c: Bounder, model: Model, caches: Mapping[str, _Cache]) -> dict[str, Value]:
    """The original's, and then their sizes, which are past the bound after an overflow."""
    b, (results, lengths) = c.b, _padded_outputs(c, model, model.outputs, caches)
    signs = [*dict.fromkeys(c.overflows), *(refused := _refused_sizes(c))]
    if (c.limited or refused) and not lengths:
        if not (shaped := [name for name, each in results.items() if each.rank]):
            fault = "--max-length is too small" if c.limited else "the original does not run at the given sizes"
            raise Refusal(f"every output is a scalar, so none could tell when {fault}")
        lengths[size_name(shaped[0], 0)] = results[shaped[0]].dim(0), results[shaped[0]].dim(0)
    is_over = functools.reduce(b.Or, signs) if signs else b.integer(False)
    return results | {name: b.where(is_over, room + 1, length) for name, (length, room) in lengths.items()}


def _assembled(c: Bounder, model: Model, inputs: Mapping[str, Spec], results: Mapping[str, Value]) -> Model:
    b, proto = c.b, model.copy_proto()
    graph = proto.graph
    made = {name: x for name, x in results.items() if name not in inputs and name not in model.initializers}
    # Identity takes no map, and no sequence in old opsets. So a host node's output is renamed.
    renamed = {x.name: name for name, x in made.items() if x.spec is None}
    for node in b.nodes:
        edit.rename_in_node(node, renamed)
    for name in (name for name in made if name not in renamed.values()):
        source = renamed.get(made[name].name, made[name].name)
        b.nodes.append(helper.make_node("Identity", [source], [name], b.name("Identity")))
    protos.replace_items(graph.node, b.nodes)
    protos.replace_items(graph.input, [spec.value_info(name) for name, spec in inputs.items()])
    given = {value.name: value for value in model.proto.graph.output}
    outputs = [x.spec.value_info(n) if x.spec and x.spec.dims is not None else given[n] for n, x in results.items()]
    protos.replace_items(graph.output, outputs)
    graph.initializer.extend(b.initializers)
    del graph.value_info[:]
    proto.ir_version = max(proto.ir_version, 4)
    edit.add_imports(proto, b.imports)
    sort_nodes(graph)
    for each in reversed(list(protos.all_graphs(graph))):
        edit.prune(each)
    return model.derive(proto, c.origins)
