"""A smaller copy of one node that keeps what decides its result.

That is its attributes, a Pad that MIGraphX folds into it, the length of each reduction, and its extreme values.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np
from onnx import NodeProto, ValueInfoProto, numpy_helper

from rocmfix.graph import protos, tensors
from rocmfix.graph.cut import assemble
from rocmfix.graph.infer import Values
from rocmfix.graph.model import Model
from rocmfix.graph.operator_classes import CONVOLUTIONS
from rocmfix.graph.tensors import Array, Feeds

_Shapes = dict[str, tuple[int, ...]]
_Axes = set[tuple[str, int]]
_CHANNELS = 3
_SIDES = (6, 16, 48, 2, 1)
_RIGHT_OPERAND = {"MatMul": 1, "MatMulInteger": 1, "QLinearMatMul": 3, "MatMulIntegerToFloat": 1, "Gemm": 1}
_RIGHT_OPERAND |= {"DynamicQuantizeMatMul": 1, "FusedGemm": 1, "FusedMatMul": 1}
_ALONG_AXES = re.compile("^Reduce|^Arg|TopK|^Cum|LpNormalization")
_FROM_AXIS_ON = re.compile("[Ss]oftmax|Hardmax|LayerNorm|RMSNorm")
_PER_CHANNEL = re.compile("Global|InstanceNorm")
_OVER_ANY_AXIS = re.compile("Attention|Einsum|Norm(?<!BatchNorm)|DFT|STFT|^Det$|Loss|Unique|NonMax")
_RECURRENT = re.compile("LSTM|GRU|RNN")


def folded_pad(model: Model, index: int) -> list[int]:
    """The Pad that MIGraphX makes a part of this node, if there is one."""
    node = model.nodes[index]
    source = model.producer.get(node.input[0]) if node.op_type in CONVOLUTIONS or "Pool" in node.op_type else None
    chain = []
    while source is not None and model.nodes[source].op_type == "Identity":
        chain.append(source)
        source = model.producer.get(model.nodes[source].input[0])
    return sorted([source, *chain]) if source is not None and model.nodes[source].op_type == "Pad" else []


def smaller_copies(model: Model, values: Values, index: int) -> Iterator[tuple[Model, Feeds]]:
    """Candidates, likeliest first. Only the reference can tell which are valid."""
    nodes = [*folded_pad(model, index), index]
    made = {name for each in nodes for name in model.writes[each]}
    found = {name: values.array(name) for each in nodes for name in model.reads[each] if name not in made}
    arrays = {name: array for name, array in found.items() if array is not None}
    if not arrays or len(arrays) < len(found) or any(protos.subgraphs(model.nodes[index])):
        return
    real = {name: array.shape for name, array in arrays.items()}
    seen, extremes = [real], {name: _extreme_places(array) for name, array in arrays.items()}
    for shapes in _smaller_shapes(model, values, index, model.nodes[nodes[0]].input[0], real):
        if shapes not in seen:
            seen.append(shapes)
            parts = {name: _part(arrays[name], shape, extremes[name]) for name, shape in shapes.items()}
            yield with_inputs(model, values, nodes, parts)


def with_inputs(model: Model, values: Values, nodes: Sequence[int], arrays: Feeds) -> tuple[Model, Feeds]:
    """These nodes alone, on other inputs. Constants stay constant, and the last node gives the outputs."""
    feeds = {name: array for name, array in arrays.items() if name not in model.constants}
    inputs = {name: tensors.spec_of(array).value_info(name) for name, array in feeds.items()}
    constants = [numpy_helper.from_array(array, name) for name, array in arrays.items() if name not in feeds]
    writes = model.writes[nodes[-1]]
    outputs = [ValueInfoProto(name=name) for name in list(filter(model.is_used, writes)) or writes[:1]]
    return model.derive(assemble(model, (model.nodes[at] for at in nodes), outputs, inputs.get, constants)), feeds


def convolution_shapes(node: NodeProto, data: str, real: _Shapes, *, whole_sums: bool = True) -> Iterator[_Shapes]:
    """Fewer windows and fewer filters. Without `whole_sums`, each filter also reads fewer channels."""
    attributes, filters = protos.attributes(node), node.input[CONVOLUTIONS[node.op_type]]
    image, weights, groups = real[data], real[filters], attributes.get("group", 1)
    if len(image) != len(weights) or len(image) < 3 or groups < 1:
        return
    ones, is_transposed = [1] * (len(image) - 2), node.op_type == "ConvTranspose"
    strides, dilations = attributes.get("strides", ones), attributes.get("dilations", ones)
    sides = []
    for size, kernel, stride, dilation in zip(image[2:], weights[2:], strides, dilations, strict=False):
        # Two windows, and the same remainder as the real size, on which the padding depends.
        least = 3 if is_transposed else (kernel - 1) * dilation + 1 + stride
        sides.append(min(size, least + (size - least) % max(stride, 1)))
    outer = weights[0] if whole_sums and is_transposed else groups * min(weights[0] // groups, _CHANNELS)
    inner = weights[1] if whole_sums and not is_transposed else min(weights[1], _CHANNELS)
    before, after = (weights[1] * groups, inner * groups) if is_transposed else (weights[0], outer)
    shapes = {name: (after,) if shape == (before,) and name in node.input else shape for name, shape in real.items()}
    shapes[data] = (min(image[0], 2), outer if is_transposed else inner * groups, *sides)
    yield shapes | {filters: (outer, inner, *weights[2:])}


def _smaller_shapes(model: Model, values: Values, index: int, data: str, real: _Shapes) -> Iterator[_Shapes]:
    node = model.nodes[index]
    if node.op_type in CONVOLUTIONS:
        if len(node.input) > CONVOLUTIONS[node.op_type]:
            yield from convolution_shapes(node, data, real)
        return
    summed = _summed_axes(node, values, data, real)
    # Where attributes count the weights' sizes, only the axes that no weight shares can be cut.
    live = [name for name in real if name not in model.constants] or [data]
    choices = [summed | _axes_of_sizes(real, {size for name in real.keys() - live for size in real[name]})]
    if node.op_type in _RIGHT_OPERAND or not (node.domain or _RECURRENT.search(node.op_type)):
        choices.insert(0, summed)
    for side, whole in product(_SIDES, choices):
        # Equal sizes stay equal, which keeps broadcasts valid.
        yield {name: _cut_to(side, name, shape, whole) for name, shape in real.items()}


def _cut_to(side: int, name: str, shape: tuple[int, ...], whole: _Axes) -> tuple[int, ...]:
    return tuple(size if (name, axis) in whole else min(size, side) for axis, size in enumerate(shape))


def _axes_of_sizes(real: _Shapes, sizes: set[int]) -> _Axes:
    return {(name, axis) for name, shape in real.items() for axis, size in enumerate(shape) if size in sizes}


def _summed_axes(node: NodeProto, values: Values, data: str, real: _Shapes) -> _Axes:
    if node.op_type in _RIGHT_OPERAND and not any(key.startswith("transBatch") for key in protos.attributes(node)):
        return _inner_axes(node, real)
    axes = _reduced_axes(node, values, len(real[data]))
    others = {(data, axis) for axis in range(len(real[data])) if axis not in axes}
    return _axes_of_sizes(real, {real[data][axis] for axis in axes}) - others


def _inner_axes(node: NodeProto, real: _Shapes) -> _Axes:
    attributes, left, right = protos.attributes(node), node.input[0], node.input[_RIGHT_OPERAND[node.op_type]]
    from_end = ((left, 2 if attributes.get("transA") else 1), (right, 1 if attributes.get("transB") else 2))
    return {(name, max(len(real[name]) - count, 0)) for name, count in from_end}


def _reduced_axes(node: NodeProto, values: Values, rank: int) -> Sequence[int]:
    op_type, attributes, every = node.op_type, protos.attributes(node), range(rank)
    if _FROM_AXIS_ON.search(op_type):
        return every[attributes.get("axis", -1) :]
    if _ALONG_AXES.search(op_type):
        given = values.array(node.input[1]) if len(node.input) > 1 and node.input[1] and op_type != "TopK" else None
        default = [0] if op_type.startswith("Arg") else [] if op_type.startswith("Reduce") else [-1]
        axes = np.ravel(attributes.get("axes", attributes.get("axis", default if given is None else given)))
        return [every[axis] for axis in axes if -rank <= axis < rank] or every
    if _PER_CHANNEL.search(op_type):
        return every[2:]
    if _RECURRENT.search(op_type):
        return [attributes.get("layout", 0)]
    return every[1:] if _OVER_ANY_AXIS.search(op_type) else []


def _extreme_places(array: Array) -> list[tuple[int, ...]]:
    """Where the largest and the smallest value are."""
    if array.dtype.kind in "OSUc" or not array.size:
        return []
    numbers = array if array.dtype.kind in "biu" else np.nan_to_num(array.astype(np.float32, copy=False))
    return [tuple(map(int, np.unravel_index(each, array.shape))) for each in (numbers.argmax(), numbers.argmin())]


def _part(array: Array, shape: tuple[int, ...], places: list[tuple[int, ...]]) -> Array:
    for axis, size in enumerate(shape):
        if size < array.shape[axis]:
            chosen = list(dict.fromkeys([*(place[axis] for place in places), *range(size)]))[:size]
            array = array.take(sorted(chosen), axis)
    return np.array(array, order="C")
