"""The copies that repairs rely on must outlive the rewrites of later releases, which are made by hand here."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from rocmfix.graph.edit import Namer
from rocmfix.graph.tensors import spec_of
from rocmfix.rules import Builder, Value
from rocmfix.rules.barriers import gathered
from rocmfix.rules.shapes.layout import packed
from tests.runners import jobs
from tests.shared import assert_same_numbers, fix, normal, on_onnxruntime, text_model, warm_context


def as_later_releases(model):
    """ROCm 7.2.3 makes a view of a Gather with regular indices. In 2.16, a Reshape to the same shape does nothing."""
    model = onnx.shape_inference.infer_shapes(model)
    graph = model.graph
    stored = {each.name: numpy_helper.to_array(each) for each in graph.initializer}
    types = {each.name: each.type.tensor_type for each in (*graph.input, *graph.value_info, *graph.output)}
    for node in [each for each in graph.node if each.input and each.input[0] in types]:
        before, after = ([size.dim_value for size in types[name].shape.dim] for name in (node.input[0], node.output[0]))
        indices = stored.get(node.input[1]) if node.op_type == "Gather" else None
        keeps_order = indices is not None and np.array_equal(indices.ravel(), np.arange(indices.size))
        if node.op_type == "Reshape" and before == after:
            node.CopyFrom(helper.make_node("Identity", node.input[:1], node.output))
        elif keeps_order and np.prod(before) == np.prod(after):
            graph.initializer.append(numpy_helper.from_array(np.int64(after), shape := f"{node.output[0]}_shape"))
            node.CopyFrom(helper.make_node("Reshape", [node.input[0], shape], node.output))
    return model


def on_gpu(model, feeds):
    data = {name: array.tobytes() for name, array in feeds.items()}
    outcome = jobs.ask(warm_context(arch="gfx90a").engine, model.SerializeToString(), until="run", feeds=data)
    assert outcome.failure is None, outcome.failure.text
    return outcome.outputs


def copied(copy, view, x, opset):
    b, spec = Builder({"": opset}, "test", Namer()), spec_of(x)
    y = copy(b, view(b, Value(b, "x", spec)))
    graph = helper.make_graph(b.nodes, "g", [spec.value_info("x")], [y.spec.value_info(y.name)], b.initializers)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)


VIEWS = {
    "transposed": lambda b, x: b.transpose(x, [2, 0, 1]),
    "sliced": lambda b, x: b.slice(x, 2, 1, 3),
    "broadcast": lambda b, x: b.Expand(b.slice(x, 1, 0, 1), [2, 3, 4]),
}


@pytest.mark.sampled(4)
@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize(("copy", "opset"), [(gathered, 17), (gathered, 9), (packed, 17)])
def test_a_copy_has_plain_strides(copy, opset, view):
    feeds = {"x": normal(2, 3, 4)}
    model = copied(copy, VIEWS[view], feeds["x"], opset)
    (output,) = on_gpu(as_later_releases(model), feeds)
    assert output.array().flags.c_contiguous
    assert_same_numbers([output.array()], on_onnxruntime(model, feeds))


@pytest.mark.parametrize("shape", [(), (1,), (1, 1), (5,)])
def test_variants_are_copies_too(shape):
    x = normal(*shape)
    model = copied(lambda b, value: gathered(b, value, variant=2), lambda _b, value: value, x, 17)
    outcome = jobs.ask(warm_context().engine, model.SerializeToString(), until="run", feeds={"x": x.tobytes()})
    np.testing.assert_array_equal(outcome.outputs[0].array(), np.atleast_1d(x), strict=True)


def test_a_repaired_gather_of_transposed_indices_stays_right(out):
    model = text_model("""g (float[4,4] x, int64[2,3] at) => (float[3] y) {
        rows = Transpose(at)  y = GatherND(x, rows) }""")
    feeds = {"x": normal(4, 4), "at": np.int64([[0, 1, 2], [3, 0, 1]])}
    assert fix(model, out, inputs=feeds, arch="gfx90a").exit_status == 0
    outputs = on_gpu(as_later_releases(onnx.load(out)), feeds)
    assert_same_numbers([outputs[0].array()], on_onnxruntime(model, feeds))
