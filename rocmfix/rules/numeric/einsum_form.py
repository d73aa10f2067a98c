import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rocmfix.rules import Builder, Refusal, Rule, Site, Value, maths, repair, saying

_LARGEST_INTERMEDIATE = 1 << 30
_MESSAGES = {
    "No term specified": "MIGraphX's Einsum takes no scalar operand.",
    "duplicated labels": "MIGraphX's Einsum takes only one diagonal of an operand, and only over its last axes.",
}


@dataclass(frozen=True)
class _Term:
    """A tensor whose elements are in the order of its labels. Its own shape may group them in any way."""

    value: Value
    labels: list[str]


class _Contraction:
    """Axes of length 1 carry no label, which makes broadcasting and scalars ordinary cases."""

    def __init__(self, b: Builder, sizes: dict[str, int]) -> None:
        self._b, self._sizes = b, sizes

    def count(self, labels: Sequence[str]) -> int:
        return math.prod(self._sizes[label] for label in labels)

    def grouped(self, term: _Term, *groups: list[str]) -> Value:
        """With one axis for each group of labels."""
        value, free = term.value, list(range(len(term.labels)))
        order = []
        for label in (label for group in groups for label in group):
            order.append(next(axis for axis in free if term.labels[axis] == label))
            free.remove(order[-1])
        if order != sorted(order):
            value = self._b.transpose(self._b.reshape(value, [self._sizes[each] for each in term.labels]), order)
        return self._b.reshape(value, [self.count(group) for group in groups])

    def simplified(self, term: _Term, needed: set[str]) -> _Term:
        """With its diagonals taken, and summed over the labels that nothing else has."""
        for label in dict.fromkeys(term.labels):
            if (repeats := term.labels.count(label)) > 1:
                rest, size = [each for each in term.labels if each != label], self._sizes[label]
                diagonal = np.arange(size) * sum(size**power for power in range(repeats))
                picked = self._b.Gather(self.grouped(term, rest, [label] * repeats), diagonal, axis=1)
                term = _Term(picked, [*rest, label])
        kept, summed = [e for e in term.labels if e in needed], [e for e in term.labels if e not in needed]
        return _Term(self._b.ReduceSum(self.grouped(term, kept, summed), axes=[1]), kept) if summed else term

    def product(self, left: _Term, right: _Term, needed: set[str]) -> _Term:
        left, right = self.simplified(left, {*needed, *right.labels}), self.simplified(right, {*needed, *left.labels})
        shared = [label for label in left.labels if label in right.labels]
        batch, inner = [e for e in shared if e in needed], [e for e in shared if e not in needed]
        rows, columns = ([label for label in term.labels if label not in shared] for term in (left, right))
        if self.count(batch + rows + columns) > _LARGEST_INTERMEDIATE:
            raise Refusal("a partial product would have over 2^30 elements; split the equation into pairs at export")
        first, second = self.grouped(left, batch, rows, inner), self.grouped(right, batch, inner, columns)
        return _Term(first @ second if inner else first * second, batch + rows + columns)


def rewrite(site: Site, b: Builder) -> Value:
    operands, output = [site.input(at) for at in range(len(site.inputs))], site.output()
    if any(0 in each.shape for each in operands):
        return maths.filled(b, output.shape, 0, output.dtype)
    sources, target = maths.einsum_labels(site.attr("equation"), [each.rank for each in operands])
    sizes: dict[str, int] = {}
    terms = []
    for labels, operand in zip(sources, operands, strict=True):
        axes = [(e, size) for e, size in zip(labels, operand.shape, strict=True) if size > 1]
        sizes.update(axes)
        is_narrow = operand.dtype.kind in "iu" and operand.dtype.itemsize < 4
        terms.append(_Term(b.cast(operand, np.int32) if is_narrow else operand, [label for label, _ in axes]))
    wanted = [label for label in target if label in sizes]
    contraction, result = _Contraction(b, sizes), terms.pop(0)
    while terms:
        result = contraction.product(result, terms.pop(0), {*wanted, *(e for term in terms for e in term.labels)})
    flat = contraction.grouped(contraction.simplified(result, set(wanted)), wanted)
    return b.cast(b.reshape(flat, output.shape), output.dtype)


RULE = Rule(
    code="einsum-form",
    title="Einsum lacks scalars and most diagonals",
    what="Parsing stops at an Einsum with a scalar operand, or with repeated labels as in `iji->j` or `iijj->ij`.",
    why="MIGraphX's parser implements a subset of the notation.",
    releases="Einsum exists from ROCm 6.2. These limits were seen on 7.1.1.",
    at_export="Write the contraction with `matmul`, `diagonal` and `sum`.",
    with_rocmfix="`fix` turns any equation into transposes, gathers, sums and MatMul. It needs fixed sizes.",
    detect=saying(("Einsum",), _MESSAGES),
    log_pattern=r"No term specified before|equations with (more than one )?duplicated labels",
    repairs=(repair(("Einsum",), rewrite, "contract pair by pair with MatMul"),),
)
