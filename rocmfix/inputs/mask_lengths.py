"""Finds the masks that are as long as a cache plus the new tokens. Such a length is no dimension of its own."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from onnx import NodeProto

from rocmfix.findings import Dim
from rocmfix.graph import protos
from rocmfix.graph.branches import branch
from rocmfix.graph.memo import once_each
from rocmfix.graph.model import Model
from rocmfix.graph.operator_classes import CONVOLUTIONS, GATHERS, ORDERINGS, POOLS, PRODUCTS, RESIZES, SHAPE_OPS
from rocmfix.inputs.ranges import Place

_RESAMPLING = {*CONVOLUTIONS, *POOLS, *RESIZES, "Pad"}
_HIDING_A_MASK = {*_RESAMPLING, *PRODUCTS, "Concat", "Einsum"}


class _FusedInputs(NamedTuple):
    past: int
    axis: int
    masks: tuple[int, ...]


_FUSED_ATTENTIONS = {
    ("", "Attention"): _FusedInputs(past=4, axis=2, masks=(3,)),
    ("com.microsoft", "Attention"): _FusedInputs(past=4, axis=3, masks=(3, 5)),
    ("com.microsoft", "GroupQueryAttention"): _FusedInputs(past=3, axis=2, masks=(5,)),
    ("com.microsoft", "MultiHeadAttention"): _FusedInputs(past=6, axis=2, masks=(4, 5)),
}


@dataclass(frozen=True)
class MaskLength:
    """The two axes that it is the sum of."""

    past: Place
    new: Place


@dataclass(frozen=True)
class _Append:
    past: Place
    added: str


@once_each
def mask_lengths(model: Model) -> dict[Place, MaskLength]:
    """A name alone is not trusted: the graph has to append to a cache."""
    open_inputs = [name for name, spec in model.input_specs.items() if spec.shape and spec.dims is None]
    if len(open_inputs) < 2:
        return {}
    flow = _Flow(model)
    if not (appends := list(flow.appends())):
        return {}
    past = appends[0].past
    # A list with one length for each row is no such mask.
    masks = [(name, flow.last_axis(name)) for name in open_inputs if flow.last_axis(name) > 0]
    named = [place for place in masks if _other_term(flow.label(place), flow.label(past))]
    applied = flow.applied_masks(appends)
    found: dict[Place, MaskLength] = {}
    for mask in named or _only([place for place in masks if place[0] in applied], flow, appends[0]):
        label = flow.label(mask)
        new = flow.place_named(_other_term(label, flow.label(past))) or flow.new_tokens(appends[0], mask[0])
        if new is None or isinstance(label, int) or (label and label in (flow.label(past), flow.label(new))):
            continue
        namesakes = [place for place in masks if label and flow.label(place) == label]
        found |= dict.fromkeys(namesakes or [mask], MaskLength(past, new))
    return found


def past_and_new(model: Model) -> MaskLength | None:
    """A decoder's two lengths, whether or not it has a mask."""
    if masks := mask_lengths(model):
        return next(iter(masks.values()))
    flow = _Flow(model)
    append = next(flow.appends(), None)
    new = flow.new_tokens(append, mask="") if append else None
    return MaskLength(append.past, new) if append and new else None


def _other_term(label: Dim, past: Dim) -> str | None:
    """Of a name such as `past + new`. Older exports write `past + 1` for any number of new tokens."""
    terms = [term.strip() for term in str(label).split("+")]
    if len(terms) != 2 or past not in terms:
        return None
    return terms[1] if terms[0] == past else terms[0]


def _only(candidates: list[Place], flow: "_Flow", append: _Append) -> list[Place]:
    """Tokens and positions can reach the scores too."""
    if len(candidates) > 1:
        feeding = flow.inputs_behind([append.added], flow.values_read)
        candidates = [place for place in candidates if place[0] not in feeding]
    lengths = {flow.label(place) or place for place in candidates}
    return candidates if len(lengths) == 1 else []


class _Flow:
    """Where the inputs' values go, also inside the branches of an If."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._nodes = list(self._live(model.nodes))
        self._writers: dict[str, list[NodeProto]] = defaultdict(list)
        for node in self._nodes:
            for name in node.output:
                self._writers[name].append(node)

    def _live(self, nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
        for node in nodes:
            if node.op_type == "If" and node.input:
                pinned = self._model.stored_array(node.input[0])
                for body in protos.subgraphs(node) if pinned is None else [branch(node, pinned.all())]:
                    yield from self._live(body.node)
            yield node

    def _shape(self, name: str) -> Sequence[Dim]:
        spec = self._model.input_specs.get(name)
        return spec.shape if spec and spec.shape else ()

    def label(self, place: Place) -> Dim:
        return self._shape(place[0])[place[1]]

    def last_axis(self, name: str) -> int:
        return len(self._shape(name)) - 1

    def place_named(self, label: str | None) -> Place | None:
        shapes = {name: self._shape(name) for name in self._model.inputs}
        return next(((name, shape.index(label)) for name, shape in shapes.items() if label and label in shape), None)

    def appends(self) -> Iterator[_Append]:
        for node in self._nodes:
            fused = _fused_inputs(node)
            if fused and len(node.input) > fused.past:
                cache, axis, added = node.input[fused.past], fused.axis, node.input[0]
            elif node.op_type == "Concat" and len(node.input) == 2:
                cache, axis, added = node.input[0], protos.attributes(node).get("axis", 0), node.input[1]
            else:
                continue
            cache = self._source(cache)
            shape = self._shape(cache)
            has_axis = isinstance(axis, int) and -len(shape) <= axis < len(shape)
            if has_axis and len(shape) > 2 and not isinstance(shape[axis], int):
                yield _Append((cache, axis % len(shape)), added)

    def _source(self, name: str) -> str:
        """The tensor that this one is a plain copy of."""
        for node in self._writers.get(name, ()):
            if node.op_type in ("Cast", "Concat", "Identity") and len(node.input) == 1:
                return self._source(node.input[0])
        return name

    def applied_masks(self, appends: Sequence[_Append]) -> set[str]:
        """The inputs that mask the first attention over a cache. A later one may attend to an encoder."""
        cached = {each.past[0] for each in appends}
        for node in self._nodes:
            if cached.isdisjoint(self.values_read(node)):
                continue
            if node.op_type == "Softmax":
                return self.inputs_behind(node.input, self._masks_read)
            if fused := _fused_inputs(node):
                masks = [name for position, name in enumerate(node.input) if position in fused.masks]
                return self.inputs_behind(masks, self._masks_read)
            cached.update(node.output)
        return set()

    def new_tokens(self, append: _Append, mask: str) -> Place | None:
        """Axis 1 of the input that the appended positions are made from, if nothing on the way changes its length."""
        sources = self.inputs_behind([append.added], self._same_length_read) - {mask, append.past[0]}
        lengths = [(name, 1) for name in self._model.inputs if name in sources and len(self._shape(name)) > 1]
        return lengths[0] if len(set(map(self.label, lengths))) == 1 else None

    def inputs_behind(self, names: Iterable[str], read: Callable[[NodeProto], Sequence[str]]) -> set[str]:
        seen, waiting = set[str](), list(names)
        while waiting:
            if (name := waiting.pop()) and name not in seen:
                seen.add(name)
                waiting += [each for node in self._writers.get(name, ()) for each in read(node)]
        return seen & self._model.inputs.keys()

    def values_read(self, node: NodeProto) -> Sequence[str]:
        if node.op_type == "If":
            return [value.name for body in protos.subgraphs(node) for value in body.output]
        return () if node.op_type in SHAPE_OPS else node.input

    def _same_length_read(self, node: NodeProto) -> Sequence[str]:
        adds_tokens = node.op_type == "Concat" and protos.attributes(node).get("axis") == 1
        return () if adds_tokens or node.op_type in _RESAMPLING else self.values_read(node)

    def _masks_read(self, node: NodeProto) -> Sequence[str]:
        compares_positions = node.op_type in ORDERINGS and self._model.stored.keys().isdisjoint(node.input)
        if compares_positions or node.op_type in _HIDING_A_MASK:
            return ()
        return node.input[:1] if node.op_type in GATHERS else self.values_read(node)


def _fused_inputs(node: NodeProto) -> _FusedInputs | None:
    return _FUSED_ATTENTIONS.get((protos.domain_of(node), node.op_type))
