from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from rocmfix.graph.operator_classes import RECURRENT
from rocmfix.graph.tensors import Array
from rocmfix.rules import Builder, Deployment, Refusal, Rule, Site, Symptom, Value, detector, is_op, precaution
from rocmfix.rules.barriers import gathered
from rocmfix.rules.shapes.layout import packed, sizes
from rocmfix.rules.structure._rebuild import BodyBuilder, steady_loop

_MOST_STEPS = 128
_STEPS_A_TRIP = 8
"""Each trip waits for the card once. With this many steps, that adds little."""
_WEIGHTS, _BIAS, _LENGTHS, _FIRST_STATE, _PEEPHOLES = 1, 3, 4, 5, 7
_IS_BACKWARD = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}


def detect(site: Site, symptom: Symptom) -> str | None:
    return _too_long(site) if symptom.failure and symptom.failure.kind in ("hang", "memory") else None


def predict(site: Site, deployment: Deployment) -> str | None:
    return _too_long(site) if deployment.prefers_loops and is_op(site, *RECURRENT) else None


def _too_long(site: Site) -> str | None:
    shape = sizes(site.optional(0))
    if not shape or (steps := shape[site.attr("layout", 0)]) <= _MOST_STEPS:
        return None
    return f"MIGraphX writes out each of its {steps:,} steps, and the compile time grows with their square."


def as_loop(site: Site, b: Builder) -> list[Value]:
    if site.attr("layout", 0) or "activation_alpha" in site.given or "activation_beta" in site.given:
        raise Refusal
    x = site.input(0)
    steps, batch, _ = x.shape
    trips = 2 * math.ceil(steps / (2 * _STEPS_A_TRIP))  # after an odd number, a GPU frees the states
    ways = [_Way.of(site, b, position) for position in range(len(_IS_BACKWARD[site.attr("direction")]))]
    lengths = site.optional(_LENGTHS) or b.const(np.full(batch, steps), np.int32)
    first = b.concat([state for way in ways for state in way.first_states], 0)
    last, stacked = _loop(site, b, ways, trips, x, lengths, first)
    whole = b.concat([way.in_order(b, stacked, position, steps) for position, way in enumerate(ways)], 1)
    last = b.Where(b.Less(0, b.reshape(lengths, [1, batch, 1])), last, 0)
    kinds = len(ways[0].first_states)
    return [whole, *(b.Gather(last, np.arange(kind, last.dim(0), kinds)) for kind in range(kinds))]


def _loop(
    site: Site, b: Builder, ways: list[_Way], trips: int, x: Value, lengths: Value, first: Value
) -> tuple[Value, Value]:
    """The last states, and each trip's rows.

    `x` is carried, because a body that reads it from outside can hang the compile. The states are one tensor, because
    a GPU takes no body of over ten outputs.
    """
    start = [first, lengths, x]
    body = BodyBuilder(site)
    trip, going = body.input(np.int64, ()), body.input(np.bool_, ())
    states, lengths, x = (body.input(each.dtype, each.shape) for each in start)
    inner, rows, after = body.b, [], list[Value]()
    for way in ways:
        times = inner.Gather(way.times(trips), packed(inner, trip, [1]))
        own = [inner.slice(states, 0, at, at + 1) for at in range(len(after), len(after) + len(way.first_states))]
        row, ended = way.run(inner, x, lengths, times, own)
        rows.append(row)
        after += ended
    results = [going, inner.concat(after, 0), gathered(inner, lengths), gathered(inner, x), inner.concat(rows, 1)]
    outputs = steady_loop(b, body, [b.const(trips, np.int64), b.const(True), *start], results, trips)
    return outputs[0], outputs[-1]


@dataclass(frozen=True)
class _Way:
    """One direction of the layer."""

    op_type: str
    is_backward: bool
    weights: list[Value | None]
    """W, R, B and the peepholes."""
    first_states: list[Value]
    attributes: dict[str, object]

    @staticmethod
    def of(site: Site, b: Builder, position: int) -> _Way:
        def own(at: int) -> Value | None:
            given = site.optional(at)
            return given and b.slice(given, 0, position, position + 1)

        stored = (_WEIGHTS, _WEIGHTS + 1, _BIAS, _PEEPHOLES)
        if not site.facts.dependence.fixed.issuperset(each.name for each in map(site.optional, stored) if each):
            raise Refusal
        x, directions = site.input(0), _IS_BACKWARD[site.attr("direction")]
        zeros = np.zeros((1, x.dim(1), site.input(_WEIGHTS + 1).dim(-1)), x.dtype)
        kinds = 2 if site.op_type == "LSTM" else 1
        states = [own(_FIRST_STATE + kind) or b.const(zeros) for kind in range(kinds)]
        attributes = {**site.given, "direction": "forward"}
        if functions := site.given.get("activations"):
            share = len(functions) // len(directions)
            attributes["activations"] = functions[position * share : (position + 1) * share]
        return _Way(site.op_type, directions[position], list(map(own, stored)), states, attributes)

    def times(self, trips: int) -> Array:
        """Each trip's steps. Those past the end of the input are idle."""
        times = np.arange(trips * _STEPS_A_TRIP, dtype=np.int32)
        return (times[::-1] if self.is_backward else times).reshape(trips, _STEPS_A_TRIP)

    def run(self, b: Builder, x: Value, lengths: Value, times: Value, states: list[Value]) -> tuple[Value, list[Value]]:
        """One trip's rows of the output, and the states after it. An idle step gives zeros, and keeps the states."""
        times = b.reshape(times, [_STEPS_A_TRIP])
        items = b.Gather(x, b.Where(b.Less(times, x.dim(0)), times, 0))
        is_live = b.Less(b.reshape(times, [_STEPS_A_TRIP, 1, 1]), b.reshape(lengths, [1, x.dim(1), 1]))
        *weights, peepholes = self.weights
        rows = []
        for step in range(_STEPS_A_TRIP):
            item, live = (b.slice(each, 0, step, step + 1) for each in (items, is_live))
            inputs = [item, *weights, None, *states, peepholes]
            _, *after = b.multi(self.op_type, 1 + len(states), *inputs, **self.attributes)
            states = [b.Where(live, new, old) for new, old in zip(after, states, strict=True)]
            rows.append(states[0])
        return b.Where(is_live, b.concat(rows, 0), 0), states

    def in_order(self, b: Builder, stacked: Value, position: int, steps: int) -> Value:
        """Its part of the layer's first output. `stacked` has the rows of all ways side by side."""
        trips, _, together, width = stacked.shape
        batch = self.first_states[0].dim(1)
        rows = b.reshape(stacked, [trips * _STEPS_A_TRIP * together // batch, batch, width])
        places = np.argsort(self.times(trips), axis=None)[:steps, None]
        return b.Gather(rows, places * (together // batch) + position)


RULE = Rule(
    code="long-recurrence",
    title="A recurrent layer with many steps compiles for a very long time",
    what="Compiling an LSTM, GRU or RNN of hundreds of steps takes many minutes. The results are right.",
    why="MIGraphX writes out every step, and some of its passes take time by the square of the program's size.",
    releases="Seen on 7.1.1, on the simulator.",
    at_export="Nothing needs to change.",
    with_rocmfix=f"""Past {_MOST_STEPS} steps, a package gets a Loop that takes {_STEPS_A_TRIP} steps in each trip.
        `fix` writes one only if the compile does not end, because MIGraphX loads a saved Loop wrongly.""",
    detect=detector(RECURRENT, detect),
    predict=predict,
    only_slows=True,
    repairs=(precaution(RECURRENT, as_loop, "a Loop that takes a few steps in each trip", where=_too_long),),
)
