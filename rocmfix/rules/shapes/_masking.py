"""Computes on every element and masks, where the exporter selected elements only to sum them or put them back."""

import numpy as np

from rocmfix.graph.operator_classes import ELEMENTWISE
from rocmfix.rules import Builder, Refusal, Site, Value
from rocmfix.rules.builder import ON_THE_HOST
from rocmfix.rules.maths import reduced_axes, restated
from rocmfix.rules.shapes.layout import sizes


def mask_instead(site: Site, b: Builder) -> dict[str, Value]:
    """For `x[mask]` as PyTorch exports it: NonZero, Transpose, GatherND, arithmetic, then a sum or ScatterND."""
    region = _Region(site, b)
    members = [site]
    for index in range(site.index + 1, len(site.model.nodes)):
        if any(region.varies(name) for name in site.model.reads[index]):
            members.append(Site(site.facts, index, b))
            region.take(members[-1])
    if any(region.varies(name) for name in site.model.outputs):
        raise Refusal(f"the length of a model output depends on it; {ON_THE_HOST}")
    site.cluster = members
    return region.results


class _Region:
    def __init__(self, site: Site, b: Builder) -> None:
        self._b, self._tested, self._found = b, site.input(0), site.node.output[0]
        self._positions: set[str] = set()
        self._dense: dict[str, Value] = {}
        """For each selection, the same computed at every position."""
        self.results: dict[str, Value] = {}

    def varies(self, name: str) -> bool:
        return name == self._found or name in self._positions or name in self._dense

    def take(self, site: Site) -> None:
        b, op, reads, name = self._b, "" if site.domain else site.op_type, site.node.input, site.node.output[0]
        if op == "Transpose" and reads[0] == self._found and site.attr("perm", [1, 0]) == [1, 0]:
            self._positions.add(name)
        elif op == "GatherND" and not site.attr("batch_dims") and self._is_indexed(site):
            self._dense[name] = site.input(0)
        elif op == "ScatterND" and site.attr("reduction", "none") == "none" and self._is_put_back(site):
            self.results[name] = b.Where(self._mask(site.input(0)), self._dense[reads[2]], site.input(0))
        elif op in ("ReduceSum", "ReduceMean") and reads[0] in self._dense and 0 in reduced_axes(site):
            self.results[name] = self._reduce(site, self._dense[reads[0]])
        elif op in ELEMENTWISE and self._is_per_element(site):
            operands = [value and self._dense.get(value.name, value) for value in site.inputs]
            (self._dense[name],) = restated(site, b, operands)
        else:
            raise Refusal(
                f"its length depends on the data and reaches {site.op_type} '{site.node.name}'; {ON_THE_HOST}"
            )

    def _is_indexed(self, site: Site) -> bool:
        shape = sizes(site.input(0)) or ()
        return site.node.input[1] in self._positions and shape[: self._tested.rank] == self._tested.shape != ()

    def _is_put_back(self, site: Site) -> bool:
        return self._is_indexed(site) and site.node.input[2] in self._dense

    def _is_per_element(self, site: Site) -> bool:
        """Also safe on what was not selected: an integer division there could be by zero."""
        rank = site.output().rank
        if site.op_type == "Div" and site.output().dtype.kind in "iu" and site.node.input[1] in self._dense:
            return False
        return all(
            value.rank == rank if value.name in self._dense else not self.varies(value.name) and value.rank < rank
            for value in site.inputs
            if value
        )

    def _mask(self, like: Value) -> Value:
        b, tested = self._b, self._tested
        mask = tested if tested.dtype == np.bool_ else b.Not(b.Equal(tested, 0))
        return b.reshape(mask, tested.shape + (1,) * (like.rank - tested.rank))

    def _reduce(self, site: Site, dense: Value) -> Value:
        b, rank = self._b, self._tested.rank
        others = [axis + rank - 1 for axis in reduced_axes(site) if axis]
        mask, axes = self._mask(dense), [*range(rank), *others]
        total = b.ReduceSum(b.Where(mask, dense, 0), axes=axes)
        if site.op_type == "ReduceMean":
            if dense.dtype != np.float32:
                raise Refusal(f"a masked mean is rewritten only for float32; {ON_THE_HOST}")
            count = b.ReduceSum(b.cast(mask, np.float32)) * int(np.prod([dense.dim(axis) for axis in others]))
            # ONNX leaves the mean of nothing undefined; ONNX Runtime gives 0.
            total = total / b.Max(count, 1)
        shape = [1 if axis in axes else size for axis, size in enumerate(dense.shape)][rank - 1 :]
        kept = [size for axis, size in enumerate(shape) if site.attr("keepdims") or axis not in reduced_axes(site)]
        return b.reshape(total, kept)
