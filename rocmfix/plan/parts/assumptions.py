"""What a package's programs assume of their values, and how each run tests it.

An input is tested by the runner. A tensor inside a program gets a few nodes that raise a flag among its outputs.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from rocmfix.diagnose.predict import predictions
from rocmfix.findings import NodeRef
from rocmfix.graph import edit, protos
from rocmfix.graph.interval import Interval
from rocmfix.graph.load import sort_nodes
from rocmfix.graph.model import Model
from rocmfix.graph.operator_classes import INDEXING, MOVES
from rocmfix.graph.tensors import Feeds, Spec
from rocmfix.passes.draft import Draft
from rocmfix.passes.proof import broken_by, keeping_to
from rocmfix.plan.parts.refusals import Reason, Reasons
from rocmfix.rules import Deployment, Site, Value, is_op
from rocmfix.rules.general import gpu_precision
from rocmfix.rules.integers.exactness import IN_FLOAT32, Demand, unproven
from rocmfix.rules.ranges.analysis import ValueRanges
from rocmfix.rules.ranges.bodies import facts_of_bodies
from rocmfix.rules.ranges.uses import indexed_sizes
from rocmfix.rules.site import GraphFacts
from rocmfix.runners.reference.reference import Trace
from rocmfix.verify.sample import Sample

_MARGIN = 1 - 2**-16
"""A flag is computed in float32, so it goes up a little early."""
_FLOAT32 = Interval.within(float(np.finfo(np.float32).max))
_TAKE_INDICES = INDEXING | {"EmbedLayerNormalization", "RotaryEmbedding"}
_TOO_LARGE = Reason("fault", "its integers are too large for a GPU", gpu_precision.INTEGERS.code)
_UNTESTED = Reason("fault", "a GPU may be wrong on the integers in its body, where no run can test them")


@dataclass(frozen=True)
class Guarded:
    model: Model
    """With the flags as its last outputs."""
    limits: dict[str, Interval]
    """For the original's inputs."""
    flags: dict[str, str]
    """Each with the reason that the user is given."""
    hosted: Reasons
    within: list[Sample]
    """The part of the suite that keeps to the assumptions."""
    outside: list[Sample]


def guarded(draft: Draft, trace: Trace, original: Model) -> Guarded:
    """`trace` is the draft's static model on its sample, and `original` the model whose inputs the user gives."""
    facts = GraphFacts(trace.model, trace)
    uses = {name: facts.ranges[name] for name in original.inputs if name in facts.ranges.uses}
    doubts = unproven(facts)
    hosted = {site.node.name: _UNTESTED for site in _sites(facts) if _has_doubtful_body(site)}
    if broken_by(doubts, trace):
        # The user's values are of this size, so the rest of the model should not follow them to the host.
        hosted |= {facts.model.nodes[index].name: _TOO_LARGE for each in doubts for index in each.nodes}
        doubts = []
    tested = {each.tensor: each.allowed for each in doubts if each.tensor in original.inputs}
    tested = uses | {name: facts.ranges[name].clipped_to(allowed) for name, allowed in tested.items()}
    # A padded input holds zeros too.
    facts = facts.supposing({name: each.joined(Interval(0, 0)) for name, each in tested.items()})
    guards = _Guards(facts)
    if doubts:
        for demand in unproven(facts):
            guards.add_range(demand)
    guards.add_indices(list(_unproven_indices(facts)))
    for site in _unproven_divisors(facts):
        guards.add_divisor(site)
    doubles = {name: _FLOAT32 for name, spec in original.input_specs.items() if spec.dtype == np.float64}
    stated = doubles | {name: each for name, each in original.value_ranges.items() if name in original.inputs}
    within = keeping_to(doubts, trace, draft.inputs.suite or ())
    outside = [each for each in draft.inputs.suite or () if each not in within]
    return Guarded(guards.model(), stated | tested, guards.flags, hosted, within, outside)


def half_precision_limits(facts: GraphFacts, runs: Callable[[], list[Feeds]]) -> dict[str, Interval]:
    """A program that overflows float16 gives an infinity or a NaN. `runs` gives its right outputs."""
    model = facts.model
    if not any(spec.dtype == np.float16 for spec in map(facts.spec, model.producer) if spec):
        return {}
    floats = {name: spec.dtype for name in model.outputs if (spec := facts.spec(name)) and spec.dtype.kind == "f"}
    right = runs()
    # `ref` casts an infinity to the largest finite value.
    peaks = {name: float(np.nextafter(np.finfo(dtype).max, dtype.type(0))) for name, dtype in floats.items()}
    return {
        name: Interval.within(peak)
        for name, peak in peaks.items()
        if all((np.abs(each[name]) <= peak).all() for each in right)
    }


def _sites(facts: GraphFacts) -> Iterator[Site]:
    return map(facts.site, range(len(facts.model.nodes)))


def _has_doubtful_body(site: Site) -> bool:
    if not any(protos.subgraphs(site.node)):
        return False
    for body in facts_of_bodies(site.facts, site.index):
        if any(predictions(body, Deployment(), among=[gpu_precision.INTEGERS])) or any(_unproven_divisors(body)):
            return True
        if any(_unproven_indices(body)) or any(map(_has_doubtful_body, _sites(body))):
            return True
    return False


def _unproven_indices(facts: GraphFacts) -> Iterator[Site]:
    """The user's own. Those that bounding adds are valid by construction."""
    ranges = ValueRanges(facts, trusts_uses=False)
    for site in _sites(facts):
        is_users = site.op_type in INDEXING and facts.model.origin(site.index).op_type in _TAKE_INDICES
        if is_users and site.node.input[1] not in facts.dependence.fixed and _has_fixed_size(site.input(1)):
            sizes = indexed_sizes(facts, site.node)
            if sizes and not ranges[site.node.input[1]].is_within(Interval(-min(sizes), min(sizes) - 1)):
                yield site


def _unproven_divisors(facts: GraphFacts) -> Iterator[Site]:
    for site in _sites(facts):
        is_users = is_op(site, "Div", "Mod") and facts.model.origin(site.index).op_type == site.op_type
        if not is_users or not _has_fixed_size(divisor := site.input(1)) or divisor.name in facts.dependence.fixed:
            continue
        if divisor.dtype.kind in "iu" and Interval(0, 0).is_within(site.range_of(divisor)):
            yield site


def _has_fixed_size(value: Value) -> bool:
    """Any other tensor stays on the host."""
    return value.spec is not None and value.spec.dims is not None and value.spec.size > 0


class _Guards:
    def __init__(self, facts: GraphFacts) -> None:
        self._facts, self._proto = facts, facts.model.copy_proto()
        self._watched: set[tuple[str, Interval]] = set()
        self._origins: dict[str, NodeRef] = {}
        self.flags: dict[str, str] = {}

    def add_range(self, demand: Demand) -> None:
        site = self._facts.site(demand.nodes[0])
        value, allowed = site.value(demand.tensor), demand.allowed
        maker = site.producer(value)
        is_watched = maker is not None and maker.op_type in MOVES and (maker.node.input[0], allowed) in self._watched
        self._watched.add((demand.tensor, allowed))
        if _has_fixed_size(value) and not is_watched:
            _, flag = _clamped(site, value, np.array([allowed.low * _MARGIN]), np.array([allowed.high * _MARGIN]))
            self._add_flag(site, flag, f"'{demand.tensor}' holds integers that are too large for a GPU")

    def add_indices(self, sites: Sequence[Site]) -> None:
        """A clamped index does no harm, so its flag can wait. They share one, since each output costs a copy."""
        shared, names = None, list[str]()
        for site in sites:
            sizes, indices, b = np.array(indexed_sizes(self._facts, site.node)), site.input(1), site.builder
            if sizes.max() > IN_FLOAT32.high:
                _, flag = _clamped(site, indices, -sizes * _MARGIN, sizes * _MARGIN)
                self._add_flag(site, flag, _bad_index([indices.name]))
                continue
            safe, flag = _clamped(site, indices, -sizes, sizes - 1)
            safe = b.cast(safe if indices.shape else b.reshape(safe, ()), indices.dtype)
            self._proto.graph.node[site.index].input[1] = safe.name
            shared = flag if shared is None else b.Max(flag, shared)
            names.append(indices.name)
            self._keep(site)
        if shared is not None:
            self._add_flag(sites[-1], shared, _bad_index(names))

    def add_divisor(self, site: Site) -> None:
        """A division of integers by zero can trap, so 1 takes the place of the zeros."""
        b, divisor = site.builder, site.input(1)
        is_zero = b.Relu(1 - b.Abs(b.cast(divisor, np.float32)))
        self._add_flag(site, _largest(site, is_zero), f"the divisor '{divisor.name}' holds a zero")
        self._proto.graph.node[site.index].input[1] = b.Where(b.Greater(is_zero, 0), 1, divisor).name
        self._keep(site)

    def model(self) -> Model:
        if not self.flags:
            return self._facts.model
        self._proto.ir_version = max(self._proto.ir_version, 4)
        sort_nodes(self._proto.graph)
        edit.prune(self._proto.graph)
        return self._facts.model.derive(self._proto, self._origins)

    def _add_flag(self, site: Site, flag: Value, reason: str) -> None:
        self._proto.graph.output.append(Spec(np.dtype(np.float32), (1,)).value_info(flag.name))
        self.flags[flag.name] = reason
        self._keep(site)

    def _keep(self, site: Site) -> None:
        b, model = site.builder, self._facts.model
        self._origins |= {node.name: model.origin(site.index) for node in b.nodes}
        self._proto.graph.node.extend(b.nodes)
        self._proto.graph.initializer.extend(b.initializers)
        b.nodes, b.initializers = [], []


def _clamped(site: Site, value: Value, low: np.ndarray, high: np.ndarray) -> tuple[Value, Value]:
    """As float32, with the limits along the last axis, and a flag that says whether that changed anything."""
    b = site.builder
    # No Reshape comes between these nodes, since MIGraphX's optimizer can fail to move one.
    floats = b.cast(value, np.float32)
    clamped = b.Min(b.Max(floats, low), high)
    return clamped, _largest(site, b.Abs(floats - clamped))


def _largest(site: Site, excess: Value) -> Value:
    b = site.builder
    return b.Reshape(b.ReduceMax(excess) if excess.shape else excess, [1])


def _bad_index(names: Sequence[str]) -> str:
    first, *others = dict.fromkeys(names)
    where = f"'{first}' or a later index tensor" if others else f"'{first}'"
    return f"{where} holds an index that is out of range"
