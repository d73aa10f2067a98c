"""Finds one set of realistic sizes at which the model runs. The node that refuses a guess tells the next one."""

import itertools
import math
from collections.abc import Iterator, Mapping

from rocmfix.graph import protos
from rocmfix.graph.operator_classes import POOLS
from rocmfix.inputs.choice.data_lengths import predicts_lengths
from rocmfix.inputs.choice.dimensions import AxisSizes, Dimension, Role, resized
from rocmfix.inputs.choice.hints import Hint
from rocmfix.inputs.choice.probes import Attempt, SizeProber
from rocmfix.inputs.ranges import Span, upper

_USUAL_IMAGES = (
    (224, 224), (256, 256), (320, 320), (640, 640), (48, 320), (32, 320), (384, 384), (512, 512), (1024, 1024),
    (64, 256), (128, 128), (64, 64), (32, 32), (16, 16),
)  # fmt: skip
_USUAL_LENGTHS = (128, 64, 512, 256, 32, 16, 1024, 8, 4, 2)
_USUAL: dict[Role, tuple[int, ...]] = {
    Role.BATCH: (1,),
    Role.SOURCE: (16,),
    Role.CACHE: (8, 1, 0),
    Role.MASK: (1,),
    Role.TOKENS: (1,),
    Role.CHANNELS: (3, 1, 4),
    Role.HEIGHT: tuple(height for height, _ in _USUAL_IMAGES),
    Role.WIDTH: tuple(width for _, width in _USUAL_IMAGES),
    Role.SIDE: (32, 64, 96, 16),
    Role.FEATURES: (64, 80, 128),
    Role.SOUND: (16000, 512, 1024, 256, 160000),
    Role.LENGTH: _USUAL_LENGTHS,
    Role.FRAMES: _USUAL_LENGTHS,
}
_HINTED_EXACTLY = (Role.CHANNELS, Role.HEIGHT, Role.WIDTH, Role.FEATURES)
_TEXT_LINE_HEIGHTS = (48, 32, 64)
_TEXT_LINE_WIDTH = 320
_EXTRA_TOKENS = (0, 1, 2, 5)
"""A vision transformer has these beside its patches."""
_FEW_TOKENS = 16
"""For a model that predicts how many frames each token takes. With made-up values, those can be very many."""
_MOST_RUNS = 32
_MOST_GUESSES = 128


def find_working_sizes(prober: SizeProber, hints: Mapping[Role, Hint]) -> Attempt | None:
    hinted = {each: hints[each.role].size for each in prober.open(*_HINTED_EXACTLY) if each.role in hints}
    best = prober.at(resized({}, {each: _first_size(prober, each) for each in prober.dimensions} | hinted))
    guesses = _guesses(prober, best)
    for _ in range(_MOST_GUESSES):
        if best.runs or prober.runs_made > _MOST_RUNS or (guess := next(guesses, None)) is None:
            break
        if (attempt := prober.at(guess)).reach > best.reach:
            best, guesses = attempt, _guesses(prober, attempt)
    return best if best.runs else None


def as_text_line(prober: SizeProber, found: Attempt) -> Attempt | None:
    """If the model reads a line of text: its outputs grow with the width alone. It is then at the height that suits."""
    widths, heights = prober.open(Role.WIDTH), prober.open(Role.HEIGHT)
    if len(widths) != 1 or len(heights) > 1 or not _outputs_follow(prober, found, widths[0]):
        return None
    if not heights:
        return found
    if _outputs_follow(prober, found, heights[0]):
        return None
    sized = ({heights[0]: height, widths[0]: _TEXT_LINE_WIDTH} for height in _TEXT_LINE_HEIGHTS)
    running = [each for size in sized if (each := prober.at(resized(found.point, size))).runs]
    return next((each for each in running if _pools_every_row(each)), running[0] if running else found)


def _outputs_follow(prober: SizeProber, found: Attempt, dimension: Dimension) -> bool:
    doubled = prober.at(resized(found.point, {dimension: 2 * dimension.size_in(found.point)}))
    return doubled.runs and doubled.outputs != found.outputs


def _pools_every_row(attempt: Attempt) -> bool:
    """At the height that it was trained for, no window sticks out and no row is left over."""
    for node in attempt.model.nodes:
        attributes = protos.attributes(node)
        if node.op_type in POOLS and len(shape := attempt.shape_of(node.input[0])) == 4:
            spare = shape[2] - attributes["kernel_shape"][0]
            is_padded = any(attributes.get("pads", [0])[::2])
            if not is_padded and (spare < 0 or spare % attributes.get("strides", [1])[0]):
                return False
    return True


def _first_size(prober: SizeProber, dimension: Dimension) -> int:
    """A stated range counts at its upper end, for its cost. A decoder is too slow for that, and has no need of it."""
    usual, stated = _USUAL[dimension.role][0], dimension.stated
    if stated is None and dimension.role in (Role.BATCH, Role.SOURCE, Role.CACHE, Role.TOKENS):
        stated = next((each.stated for each in prober.having(dimension.role) if each.stated is not None), None)
    if stated is None:
        return _FEW_TOKENS if dimension.role is Role.LENGTH and predicts_lengths(prober.request) else usual
    if isinstance(stated, Span) and prober.having(Role.CACHE):
        return max(stated.low, min(usual, stated.high - 1))
    return upper(stated)


def _guesses(prober: SizeProber, failed: Attempt) -> Iterator[AxisSizes]:
    for changes in itertools.chain(_from_the_node(prober, failed), _usual(prober)):
        if changes:
            yield resized(failed.point, changes)
    yield from _as_pyramids(prober, failed.point)


def _usual(prober: SizeProber) -> Iterator[dict[Dimension, int]]:
    sides = [Role.HEIGHT, Role.WIDTH]
    groups = [sides] + [[role] for role in Role if role not in sides]
    for roles in groups:
        for position in range(len(_USUAL[roles[0]])):
            yield {each: _USUAL[each.role][position] for each in prober.open(*roles)}


def _from_the_node(prober: SizeProber, failed: Attempt) -> Iterator[dict[Dimension, int]]:
    """Where the node has one size and needs another, some dimension is wrong by as much."""
    sizes = {
        each: each.size_in(failed.point) for each in prober.open(*Role) if each.role not in (Role.BATCH, Role.MASK)
    }
    mismatches = [pair for pair in dict.fromkeys(_mismatches(failed)) if all(pair)]
    for has, needs in mismatches:
        equal = [each for each, size in sizes.items() if size == has]
        yield from ({each: needs} for each in equal)
        yield dict.fromkeys(equal, needs)
    for has, needs in mismatches:
        for extra in _EXTRA_TOKENS:
            if min(has, needs) > extra:
                yield _scaled(sizes, prober.open(Role.HEIGHT, Role.WIDTH), math.sqrt((needs - extra) / (has - extra)))
        yield from (_scaled(sizes, [each], needs / has) for each in sizes)


def _scaled(sizes: Mapping[Dimension, int], dimensions: list[Dimension], factor: float) -> dict[Dimension, int]:
    """Empty unless the sizes come out whole."""
    scaled = {each: round(sizes[each] * factor) for each in dimensions}
    return scaled if all(math.isclose(size, sizes[each] * factor) for each, size in scaled.items()) else {}


def _mismatches(failed: Attempt) -> Iterator[tuple[int, int]]:
    """Each size of a computed operand, with a size that the node may want in its place."""
    if failed.stopped_at is None or failed.stopped_at < 0:
        return
    model, node = failed.model, failed.model.nodes[failed.stopped_at]
    shapes = {name: failed.shape_of(name) for name in node.input if failed.shape_of(name)}
    computed = [shape for name, shape in shapes.items() if name not in model.stored]
    attributes = protos.attributes(node)
    if (heads := attributes.get("num_heads")) and computed:
        packed = heads + 2 * attributes.get("kv_num_heads", heads)
        widths = [computed[0][-1] // count for count in (heads, packed) if computed[0][-1] % count == 0]
        yield from ((shape[-1], width) for shape in computed[1:] if len(shape) > 3 for width in widths)
    if node.op_type == "Reshape" and computed and (target := failed.values.array(node.input[-1])) is not None:
        yield math.prod(computed[0]), math.prod(int(size) for size in target.flat if size > 0)
    if node.op_type == "Conv" and len(data := failed.shape_of(node.input[0])) > 1:
        weights = failed.shape_of(node.input[1]) or data
        yield data[1], weights[1] * attributes.get("group", 1)
    for own, other in itertools.product(computed, shapes.values()):
        pairs = itertools.product(own, sorted(other))
        yield from ((has, needs) for has, needs in pairs if min(has, needs) > 1 and has not in other)


def _as_pyramids(prober: SizeProber, point: AxisSizes) -> Iterator[AxisSizes]:
    """The levels of a pyramid halve from one input to the next, in either order, whatever their axes are called."""
    sides = [place for each in prober.open(Role.HEIGHT, Role.WIDTH, Role.LENGTH, Role.FRAMES) for place in each.places]
    inputs = list(dict.fromkeys(name for name, _ in sides))
    for order, size in itertools.product((inputs, inputs[::-1]), (256, 320, 640)):
        yield point | {(name, axis): max(size >> order.index(name), 2) for name, axis in sides}
