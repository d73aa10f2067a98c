"""The search for small sizes and made-up values that keep a fault."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

from rocmfix.bundles import structure
from rocmfix.bundles.case import Case
from rocmfix.bundles.oracle import Oracle
from rocmfix.bundles.synthetic import ALIKE, EXTREME, MILD, PLAIN
from rocmfix.bundles.template import MAX_BYTES, Recipe, Template
from rocmfix.compare.shrink import convolution_shapes
from rocmfix.graph import protos
from rocmfix.graph.operator_classes import CONVOLUTIONS
from rocmfix.search.minimize import minimize

_SMALL = 256
"""Tensors of so few elements are left as they are, and then so are the sizes in MIGraphX's message."""
_SIDES = (3, 6, 16, 48)
_DIVISORS = (256, 64, 16, 4)
_ALIKE_SEEDS = 4
_REFINED_SIZES = 8
_FEW_TRIPS = 10_000


class Search:
    def __init__(self, oracle: Oracle, piece: Case, template: Template, *, shrink: bool = True) -> None:
        self._oracle, self._piece, self._template, self._shrink = oracle, piece, template, shrink
        layouts = [*self._smaller_layouts(), Recipe()] if shrink and self._is_large(Recipe()) else [Recipe()]
        self._layouts = sorted(
            (each for each in layouts if template.bytes_of(each) <= MAX_BYTES), key=template.bytes_of
        )
        self._storages = ["inline", *(["padded", "bare"] if any(slot.spelling for slot in template.slots) else [])]
        self._private = [number for number, slot in enumerate(template.slots) if not slot.is_structural]

    def made_up(self) -> Recipe | None:
        """With nothing real but structural constants and, where it takes them, commonplace ones."""
        slots = self._template.slots
        common = [n for n in self._private if not slots[n].is_input and structure.is_commonplace(slots[n].values)]
        for styles in self._styles():
            for real in dict.fromkeys([frozenset[int](), frozenset(common)]):
                if found := self._first(replace(styles, real=real)):
                    return self._refined(found)
        return None

    def real(self) -> Recipe | None:
        """With as few of the real tensors as it takes."""
        found = self._first(Recipe(real=frozenset(self._private)))
        return self._refined(found) if found else None

    def _styles(self) -> Iterator[Recipe]:
        alike = [Recipe(input_style=ALIKE, constant_style=ALIKE, seed=seed) for seed in range(_ALIKE_SEEDS)]
        if has_open_loop(self._piece):
            # With a step of the wrong sign, such a loop would never end.
            yield from alike
            yield from (replace(each, input_style=style) for style in MILD for each in alike[:2])
            return
        yield from (Recipe(input_style=style, constant_style=style) for style in MILD)
        yield from alike
        for style in (*MILD, *EXTREME):
            yield Recipe(input_style=style, constant_style=PLAIN)
            yield Recipe(input_style=style, constant_style=ALIKE)
            yield Recipe(input_style=PLAIN, constant_style=style)
            yield Recipe(input_style=style, constant_style=style)

    def _first(self, values: Recipe) -> Recipe | None:
        recipes = (
            replace(values, sizes=each.sizes, shapes=each.shapes, free_reshapes=each.free_reshapes, storage=storage)
            for each in self._layouts
            for storage in self._storages
        )
        return next(filter(self._works, recipes), None)

    def _works(self, recipe: Recipe) -> bool:
        return self._oracle.accepts(self._template.instantiate(recipe))

    def _is_large(self, recipe: Recipe) -> bool:
        return any(math.prod(shape) > _SMALL for shape in self._template.shapes(recipe))

    def _sizes(self, recipe: Recipe) -> list[int]:
        """Before `recipe.sizes` applies, largest first."""
        shapes = self._template.shapes(replace(recipe, sizes={}))
        stated = (
            each.values for each in self._template.slots if each.is_structural and each.role in structure.SIZE_ROLES
        )
        counts = (size for array in stated if array.dtype.kind in "iu" for size in array.reshape(-1).tolist())
        # Larger numbers than these mean "to the end".
        found = {size for shape in shapes for size in shape} | {size for size in counts if size < 1 << 30}
        return sorted((size for size in found if size > 1), reverse=True)

    def _smaller_layouts(self) -> Iterator[Recipe]:
        model, sizes = self._piece.model, self._sizes(Recipe())
        yield from (Recipe(shapes=each) for each in self._smaller_convolutions())
        maps = [{size: side for size in sizes if size > side} for side in _SIDES]
        # Dividing keeps sums and multiples, such as the three gates in a GRU's weights.
        maps += [{size: size // by for size in sizes if size > by and not size % by} for by in _DIVISORS]
        for each in filter(None, maps):
            yield Recipe(sizes=each)
            if any(node.op_type == "Reshape" for node in model.nodes):
                yield Recipe(sizes=each, free_reshapes=True)

    def _smaller_convolutions(self) -> Iterator[Mapping[str, tuple[int, ...]]]:
        model, index = self._piece.model, self._piece.index
        if index is None or (node := model.nodes[index]).op_type not in CONVOLUTIONS:
            return
        specs = {name: self._oracle.trace(self._piece).spec(name) for name in model.reads[index]}
        real = {name: spec.dims for name, spec in specs.items() if spec and spec.dims is not None}
        if len(real) == len(specs) and len(node.input) > CONVOLUTIONS[node.op_type]:
            yield from convolution_shapes(node, node.input[0], real, whole_sums=False)

    def _refined(self, recipe: Recipe) -> Recipe:
        """Then one size at a time, and one real tensor at a time."""
        for size in self._sizes(recipe)[:_REFINED_SIZES]:
            if not self._shrink or not self._is_large(recipe):
                break
            now = recipe.sizes.get(size, size)
            targets = {2, 3, 8 + now % 4, 32 + now % 16, *(now // by for by in _DIVISORS if not now % by)}
            smaller = (
                replace(recipe, sizes={**recipe.sizes, size: each}) for each in sorted(targets) if 1 < each < now
            )
            recipe = next(filter(self._works, smaller), recipe)
        real = minimize(sorted(recipe.real), lambda kept: self._works(replace(recipe, real=frozenset(kept))))
        return replace(recipe, real=frozenset(real))


def has_open_loop(case: Case) -> bool:
    """Whether values, rather than a small trip count, decide when a Loop ends."""
    model = case.model
    loops = (node for node in protos.all_nodes(model.proto.graph) if node.op_type == "Loop" and node.input)
    return any(count is None or (count > _FEW_TRIPS).any() for count in (model.stored_array(n.input[0]) for n in loops))
