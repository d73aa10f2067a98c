"""An input of a size that has not been run yet."""

from collections import defaultdict
from collections.abc import Mapping

from rocmfix.graph.model import Model
from rocmfix.graph.tensors import Feeds
from rocmfix.inputs import samples, sizes
from rocmfix.inputs.ranges import Place
from rocmfix.runners.reference.reference import CannotRun, Reference


def larger_input(
    reference: Reference, model: Model, feeds: Feeds, uppers: Mapping[str, tuple[int, ...]]
) -> Feeds | None:
    """Like `feeds`, with an open dimension at twice its size in `uppers`. None if the model takes no such input."""
    declared, together = sizes.resolve(model, {}, {}), defaultdict[object, dict[Place, int]](dict)
    usual = {(name, axis): size for name, array in feeds.items() for axis, size in enumerate(array.shape)}
    for each in declared.open_axes:
        if each.axis is not None and each.input in uppers:
            together[each.name or each][each.input, each.axis] = max(2 * uppers[each.input][each.axis], 1)
    singly = sorted(together.values(), key=lambda grown: max(grown.values()))
    jointly = {place: size for grown in singly for place, size in grown.items()}
    sized = sizes.resolve(model, {name: array.shape for name, array in feeds.items()}, {})
    for grown in filter(None, [*singly, jointly]):
        shapes = sized.at(usual | grown)
        changed = samples.generate(model, {name: shapes[name] for name in feeds}, seed=1)
        larger = {name: array if array.shape == shapes[name] else changed[name] for name, array in feeds.items()}
        if not isinstance(reference.run_each(model, [larger])[0], CannotRun):
            return larger
    return None
