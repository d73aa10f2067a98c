"""Finds the places where a group of nodes occurs again, as it does in each of a model's equal layers."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import TypeVar

from rocmfix.graph.infer import Values
from rocmfix.graph.model import Model
from rocmfix.graph.operator_classes import RESHAPES, VIEWS

_Result = TypeVar("_Result")
_SPARE_MISSES = 2
_KEEP_MEMORY = RESHAPES | VIEWS


class Twins:
    """A twin has the same operators, attributes, sizes and wiring. Its weights may differ, so it is only a suspect."""

    def __init__(self, model: Model, values: Values, among: Sequence[int]) -> None:
        self._model, self._values, self._among = model, values, among
        self._free = set(among)

    def confirmed(self, group: Sequence[int], ask: Callable[[list[int]], _Result | None]) -> Iterator[_Result]:
        """`ask` gets each twin, in the order of `group`. Where it mostly has no answer, likeness says little."""
        credit = _SPARE_MISSES
        for twin in self.of(group):
            if result := ask(twin):
                credit += 1
                yield result
            elif not (credit := credit - 1):
                return

    def of(self, group: Sequence[int]) -> Iterator[list[int]]:
        """There are none for a group whose nodes share no tensors."""
        for start in self._among:
            if start != group[0] and self._are_alike(group[0], start) and (twin := self._grown_from(start, group)):
                yield twin

    def _grown_from(self, start: int, group: Sequence[int]) -> list[int] | None:
        matched, order = {group[0]: start}, [group[0]]
        for node in order:
            for ours, theirs in zip(self._tensors(node), self._tensors(matched[node]), strict=True):
                for neighbour in self._touching(ours):
                    if neighbour not in group or neighbour in matched:
                        continue
                    counterpart = self._counterpart(neighbour, ours, theirs, taken=set(matched.values()))
                    if counterpart is not None:
                        matched[neighbour] = counterpart
                        order.append(neighbour)
        twin = [matched[each] for each in group if each in matched]
        return twin if len(twin) == len(group) and self._wiring(twin) == self._wiring(group) else None

    def _wiring(self, group: Sequence[int]) -> list[int | None]:
        """For each input of each node, the place in the group of the node that makes it."""
        makers = (self._model.producer.get(name) for index in group for name in self._model.nodes[index].input)
        return [group.index(each) if each is not None and each in group else None for each in makers]

    def _counterpart(self, node: int, ours: str, theirs: str, taken: set[int]) -> int | None:
        """The one node that is to their tensor what `node` is to ours. A tensor that all layers read tells nothing."""
        place = self._tensors(node).index(ours)
        alike = [each for each in self._touching(theirs) if each not in taken and self._are_alike(node, each)]
        fitting = [each for each in alike if self._tensors(each)[place] == theirs and each in self._free]
        return fitting[0] if fitting and ours != theirs else None

    def _tensors(self, index: int) -> list[str]:
        node = self._model.nodes[index]
        return [*node.input, *node.output]

    def _touching(self, name: str) -> list[int]:
        maker = [self._model.producer[name]] if name in self._model.producer else []
        return [*maker, *self._model.consumers.get(name, ())]

    def _are_alike(self, first: int, second: int) -> bool:
        ours, theirs = self._model.nodes[first], self._model.nodes[second]
        if (ours.op_type, ours.domain) != (theirs.op_type, theirs.domain) or ours.attribute != theirs.attribute:
            return False
        return list(map(self._kind, self._tensors(first))) == list(map(self._kind, self._tensors(second)))

    def _kind(self, name: str) -> Hashable:
        """A view gives a tensor other strides, on which many faults depend."""
        model = self._model
        maker = model.nodes[model.producer[name]].op_type if name in model.producer else None
        return name and (self._values.spec(name), name in model.constants, maker if maker in _KEEP_MEMORY else None)
