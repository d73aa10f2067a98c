"""The true sizes of the inputs' ranged axes."""

from rocmfix.inputs.ranges import Place, Range, Ranges
from rocmfix.passes.bound import size
from rocmfix.passes.bound.domain import Domain
from rocmfix.passes.bound.interface import size_name
from rocmfix.passes.bound.size import Number, Variable


class InputSizes:
    """Each range is a variable, or the sum of others. Both are kept by the name of their size input."""

    def __init__(self, ranges: Ranges) -> None:
        self._summed = [each for each in ranges if each.sum_of]
        self.variables = {
            _input(each): Variable(each.name, each.low, each.high, each.step) for each in ranges if not each.sum_of
        }
        self.sums = {_input(each): self._size(each) for each in self._summed}
        self.by_place: dict[Place, Number] = {place: self._size(each) for each in ranges for place in each.places}

    def domain(self) -> Domain:
        """The sizes at which each sum is in its range."""
        domain = Domain()
        for each in self._summed:
            total, what = self._size(each), f"the past and the new tokens do not add up to {each.name}"
            domain.require(size.less(each.low - 1, total), what)
            domain.require(size.less(total, each.high + 1), what)
            domain.require(size.equal((total - each.low) // each.step * each.step, total - each.low), what)
        return domain

    def _size(self, term: Range | int) -> Number:
        if isinstance(term, int):
            return term
        return sum(map(self._size, term.sum_of)) if term.sum_of else self.variables[_input(term)]


def _input(sizes: Range) -> str:
    return size_name(*sizes.places[0])
