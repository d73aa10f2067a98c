"""How a model's arithmetic falls with each of its sizes. A program always does that of the upper ones."""

from dataclasses import dataclass, field

from rocmfix.graph.cost import node_cost
from rocmfix.graph.model import Model
from rocmfix.graph.tensors import Array, Spec
from rocmfix.passes.bound import size
from rocmfix.passes.bound.rewrite import Rewritten


def least_shares(original: Model, rewritten: Rewritten) -> dict[str, float]:
    """By size input: the part of the arithmetic that is needed when only that size is at its least."""
    domain, most, shares = rewritten.domain, _operations(original, rewritten), {}
    for name, variable in rewritten.variables.items():
        with domain.assuming(size.equal(variable, domain.least(variable))):
            shares[name] = min(_operations(original, rewritten) / most, 1.0)
    return shares


def _operations(original: Model, rewritten: Rewritten) -> float:
    values = _LargestShapes(original, rewritten)
    computed = (index for index, names in enumerate(original.writes) if not original.constants.issuperset(names))
    return max(sum(node_cost(original, values, index).operations for index in computed), 1)


@dataclass
class _LargestShapes:
    """The original's tensors, as large as the domain now allows."""

    original: Model
    rewritten: Rewritten
    _largest: dict[size.Number, int] = field(default_factory=dict)

    def spec(self, name: str) -> Spec | None:
        if name not in self.rewritten.true_shapes:
            return None
        dtype, sizes = self.rewritten.true_shapes[name]
        for each in sizes:
            if each not in self._largest:
                self._largest[each] = self.rewritten.domain.most(each)
        return Spec(dtype, tuple(self._largest[each] for each in sizes))

    def array(self, name: str) -> Array | None:
        return self.original.stored_array(name)
