"""A smaller copy of one node, with the same attributes and a corner of its real values."""

from collections.abc import Iterator

import numpy as np
from onnx import ValueInfoProto, numpy_helper

from rocmfix.graph import protos, tensors
from rocmfix.graph.cost import CONVOLUTIONS
from rocmfix.graph.cut import cut
from rocmfix.graph.infer import Values
from rocmfix.graph.model import Model
from rocmfix.graph.tensors import Array, Feeds

_CHANNELS = 3
_SIDES = (6, 16, 48)


def smaller_copies(model: Model, values: Values, index: int) -> Iterator[tuple[Model, Feeds]]:
    """Candidates, smallest first. Only the reference can tell which are valid."""
    node = model.nodes[index]
    found = {name: values.array(name) for name in model.reads[index]}
    arrays = {name: array for name, array in found.items() if array is not None}
    if not arrays or len(arrays) < len(found) or any(True for _ in protos.subgraphs(node)):
        return
    seen = [{name: array.shape for name, array in arrays.items()}]
    for shapes in _shape_candidates(model, index, arrays):
        if shapes not in seen:
            seen.append(shapes)
            yield with_inputs(model, values, index, {n: _corner(arrays[n], shape) for n, shape in shapes.items()})


def with_inputs(model: Model, values: Values, index: int, arrays: Feeds) -> tuple[Model, Feeds]:
    """The node alone on other inputs. Constants stay constant."""
    proto = cut(model, values, [], [], constants=()).proto
    graph, feeds = proto.graph, {}
    graph.node.append(model.nodes[index])
    for name, array in arrays.items():
        if name in model.constants:
            graph.initializer.append(numpy_helper.from_array(array, name))
        else:
            graph.input.append(tensors.spec_of(array).value_info(name))
            feeds[name] = array
    used = [name for name in model.writes[index] if model.is_used(name)] or model.writes[index][:1]
    graph.output.extend(ValueInfoProto(name=name) for name in used)
    return model.derive(proto), feeds


def _shape_candidates(model: Model, index: int, arrays: Feeds) -> Iterator[dict[str, tuple[int, ...]]]:
    node = model.nodes[index]
    if node.op_type in CONVOLUTIONS and len(node.input) > CONVOLUTIONS[node.op_type]:
        yield from _convolution(model, index, arrays)
    live = [name for name in arrays if name not in model.constants] or list(arrays)[:1]
    for side in _SIDES:
        # Equal sizes stay equal, which keeps products and broadcasts valid.
        yield {name: tuple(min(size, side) for size in array.shape) for name, array in arrays.items()}
        # Where attributes count the weights' sizes, cut only the axes that no weight shares.
        kept = {size for name, array in arrays.items() if name not in live for size in array.shape}
        yield {
            name: tuple(size if size in kept or name not in live else min(size, side) for size in array.shape)
            for name, array in arrays.items()
        }


def _convolution(model: Model, index: int, arrays: Feeds) -> Iterator[dict[str, tuple[int, ...]]]:
    node = model.nodes[index]
    attributes, data_name, weights_name = protos.attributes(node), node.input[0], node.input[CONVOLUTIONS[node.op_type]]
    data, weights, groups = arrays[data_name].shape, arrays[weights_name].shape, attributes.get("group", 1)
    if len(data) != len(weights) or len(data) < 3 or groups < 1:
        return
    ones = [1] * (len(data) - 2)
    strides, dilations = attributes.get("strides", ones), attributes.get("dilations", ones)
    sides = []
    for size, kernel, stride, dilation in zip(data[2:], weights[2:], strides, dilations, strict=False):
        # Two windows, and the same remainder as the real size, on which the padding depends.
        least = 3 if node.op_type == "ConvTranspose" else (kernel - 1) * dilation + 1 + stride
        sides.append(min(size, least + (size - least) % max(stride, 1)))
    outer, inner = groups * min(weights[0] // groups, _CHANNELS), min(weights[1], _CHANNELS)
    transposed = node.op_type == "ConvTranspose"
    before, after = (weights[1] * groups, inner * groups) if transposed else (weights[0], outer)
    shapes = {name: (after,) if array.shape == (before,) else array.shape for name, array in arrays.items()}
    shapes[data_name] = (min(data[0], 2), outer if transposed else inner * groups, *sides)
    shapes[weights_name] = (outer, inner, *weights[2:])
    yield shapes


def _corner(array: Array, shape: tuple[int, ...]) -> Array:
    return np.array(array[tuple(slice(size) for size in shape)], array.dtype, order="C")
