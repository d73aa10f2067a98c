"""Makes up a seeded sample that exercises a graph."""

import math
import re
from collections.abc import Container, Mapping

import numpy as np

from rocmfix.graph import protos, tensors
from rocmfix.graph.interval import UNBOUNDED, Interval
from rocmfix.graph.model import Model
from rocmfix.graph.operator_classes import PRODUCTS, RESHAPES, VIEWS
from rocmfix.graph.tensors import Array, Feeds, Spec

_PASS_THROUGH = {*RESHAPES, *VIEWS, "Abs", "Cast"}
_SIGN_SENSITIVE = {"Log", "Sqrt", "Pow", "Acosh", "Acos", "Asin", "Atanh", "Log1p"}
_COMMON_SAMPLE_RATE = 16000


def generate(
    model: Model,
    shapes: Mapping[str, tuple[int, ...]],
    seed: int = 0,
    *,
    gentle: bool = False,
    skip: Container[str] = (),
) -> Feeds:
    """`gentle` keeps to values that nearly any graph can take: floats in (0, 1) and integers of 1 at most."""
    feeds = {}
    for position, (name, shape) in enumerate(shapes.items()):
        if name in skip:
            continue
        spec = Spec(model.input_specs[name].dtype, shape)
        tensors.check_generated_size(f"a sample for input '{name}'", spec)
        rng = np.random.default_rng([seed, position])
        if tensors.is_float(spec.dtype) or spec.dtype.kind == "c":
            data = _floats(model, name, shape, rng, gentle)
        elif spec.dtype.kind == "b":
            data = np.ones(shape, bool) if spec.size == 1 and not seed else rng.random(shape) < 0.7
            data = np.clip(data, *model.value_ranges.get(name, (0, 1)))
        elif spec.dtype.kind == "O":
            data = np.full(shape, "text")
        else:
            usual = _range_of_role(model, name, spec, shapes, gentle)
            data = _integers(model.value_ranges.get(name), usual, shape, rng)
        feeds[name] = np.asarray(data).astype(spec.dtype, copy=False)
    return feeds


def repeated(array: Array, shape: tuple[int, ...]) -> Array:
    """One value fills its input. A sample is cut or repeated, for the other sizes of a range."""
    if not array.size:
        return np.zeros(shape, array.dtype)
    for axis in range(array.ndim):
        array = array.take(np.arange(shape[axis]), axis, mode="wrap")
    return np.array(np.broadcast_to(array, shape))


def _floats(model: Model, name: str, shape: tuple[int, ...], rng: np.random.Generator, gentle: bool) -> Array:
    stated = model.value_ranges.get(name, UNBOUNDED)
    if "mask" in name.lower() and stated.low <= 1 <= stated.high:
        return np.ones(shape)
    if math.isfinite(stated.peak):
        return rng.uniform(stated.low, stated.high, shape)
    if "speed" in name.lower() and math.prod(shape) == 1:
        return rng.uniform(0.9, 1.1, shape)  # it divides a length, so a small one asks for far too much memory
    if gentle or _reaches(model, name, _SIGN_SENSITIVE) or re.search("scale|speed|temp", name.lower()):
        return rng.random(shape, np.float32) * 0.8 + 0.1
    if _steers_a_predicted_length(model, name):
        return rng.standard_normal(shape, np.float32) / 10  # larger ones predict far too many frames
    return rng.standard_normal(shape, np.float32)


def _integers(
    stated: Interval | None, usual: tuple[int, int] | None, shape: tuple[int, ...], rng: np.random.Generator
) -> Array:
    """A stated range may be wider than what the model accepts, so an input's role comes first."""
    chosen = Interval(*usual) if usual else stated or Interval(1, 3)
    low, high = map(int, chosen.clipped_to(stated or chosen))
    return rng.integers(low, high, shape, np.uint64 if high >= 2**63 else np.int64, endpoint=True)


def _range_of_role(
    model: Model, name: str, spec: Spec, shapes: Mapping[str, tuple[int, ...]], gentle: bool
) -> tuple[int, int] | None:
    limits = np.iinfo(spec.dtype if spec.dtype.kind in "iu" else np.int8)
    if (rows := _table_rows(model, name)) is not None:
        return 0, min(rows - 1, limits.max)
    if "mask" in name.lower() or (gentle and spec.size == 1):
        return 1, 1
    if gentle:
        return 0, 0
    if (usual := _value_by_name(name, shapes, limits.max)) is not None:
        return usual, usual
    if limits.bits == 8 and spec.size > 1:
        return (0, 1) if spec.dtype.kind not in "iu" else (limits.min, limits.max)
    return None


def _value_by_name(name: str, shapes: Mapping[str, tuple[int, ...]], most: int) -> int | None:
    """A sample rate, or the length of another input."""
    if re.search(r"^sr$|sampl\w*_?rate", name.lower()) and most > _COMMON_SAMPLE_RATE:
        return _COMMON_SAMPLE_RATE
    lengths = [shape[1] for other, shape in shapes.items() if other != name and len(shape) > 1]
    return min(lengths[0], most) if "len" in name.lower() and lengths else None


def _carriers(model: Model, name: str, through: set[str]) -> list[str]:
    """The input, and the tensors that hold the same values in another shape or type."""
    found = [name]
    for each in found:
        for index in model.consumers.get(each, ()):
            node = model.nodes[index]
            if node.op_type in through and node.input[0] == each and model.writes[index]:
                found += [] if model.writes[index][0] in found else model.writes[index][:1]
    return found


def _reaches(model: Model, name: str, op_types: set[str]) -> bool:
    users = (index for each in _carriers(model, name, _PASS_THROUGH) for index in model.consumers.get(each, ()))
    return any(model.nodes[index].op_type in op_types for index in users)


def _steers_a_predicted_length(model: Model, name: str) -> bool:
    """Whether the input's values go through a layer to the end of a Range, as a voice's style does."""
    ranges = [index for index, node in enumerate(model.nodes) if node.op_type == "Range"]
    if not ranges:
        return False
    measures = {index for index, node in enumerate(model.nodes) if node.op_type in ("Shape", "Size")}
    layers = [index for index in model.ancestors(ranges, measures) if model.nodes[index].op_type in PRODUCTS]
    return any(name in model.reads[index] for index in model.ancestors(layers, measures))


def _table_rows(model: Model, name: str) -> int | None:
    """The smallest table that the input indexes."""
    carriers, rows = set(_carriers(model, name, _PASS_THROUGH)), []
    for node in protos.all_nodes(model.proto.graph):
        if node.op_type in ("Gather", "GatherElements") and len(node.input) == 2 and node.input[1] in carriers:
            table, axis = node.input[0], protos.attributes(node).get("axis", 0)
            if table not in model.stored and table in model.producer:
                table = next(iter(model.reads[model.producer[table]]), table)  # a dequantized or cast table
            spec = tensors.stored_spec(model.stored[table]) if table in model.stored else model.input_specs.get(table)
            if spec and spec.dims and isinstance(axis, int) and -len(spec.dims) <= axis < len(spec.dims):
                rows.append(max(spec.dims[axis], 1))
    return min(rows, default=None)
