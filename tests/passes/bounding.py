"""Holds a bounded model against ONNX Runtime on the original, at every size in its ranges."""

import itertools

import numpy as np
import onnx
import onnxruntime

from rocmfix.inputs.request import read_request
from rocmfix.inputs.settings import Settings
from rocmfix.passes.bound import interface
from rocmfix.passes.bound.rewrite import bounded
from tests.shared import reference, text_model

_MOST_POINTS = 60


def runner(proto):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(proto.SerializeToString(), options, ["CPUExecutionProvider"])
    return lambda feeds: session.run(None, feeds)


def ranged_model(inputs, body, constants, opset, dims):
    """Names that start with y are the outputs. `n` ranges from 1 to 9 and `m` from 1 to 5, unless `dims` says else."""
    proto = text_model(f"g ({inputs}) => () {f'<{constants}>' if constants else ''} {{ {body} }}", opset)
    proto.opset_import.extend(onnx.helper.make_opsetid(each, 1) for each in {n.domain for n in proto.graph.node} - {""})
    names = [name for node in proto.graph.node for name in node.output if name.startswith("y")]
    proto.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    used = {dim.dim_param for value in proto.graph.input for dim in value.type.tensor_type.shape.dim}
    return proto, {name: each for name, each in {"n": "1..9", "m": "1..5", **dims}.items() if name in used}


def bound(inputs, body, constants="", *, opset=18, max_length=None, **dims):
    proto, dims = ranged_model(inputs, body, constants, opset, dims)
    request = read_request(proto, Settings(dims=dims))

    def seen(name):
        return reference().trace(request.model, request.sample(request.sizes.filled())).spec(name)

    return proto, request, bounded(request.model, request.sizes.known, request.ranges, max_length, seen)


def assert_bounds(inputs, body, constants="", *, values=None, **options):
    """The padding holds NaN and large numbers, which no caller passes, so that any leak shows."""
    proto, request, rewritten = bound(inputs, body, constants, **options)
    model, rng = rewritten.model, np.random.default_rng(0)
    onnx.checker.check_model(model.proto, full_check=True)
    original, static, compared = runner(proto), runner(model.proto), 0
    free = [each for each in request.ranges if not each.sum_of]
    points = list(itertools.product(*(range(each.low, each.high + 1, each.step) for each in free)))
    for point in (points * 4)[:: max(len(points) // _MOST_POINTS, 1)][: max(len(points), 4)]:
        sized = {place: size for each, size in zip(free, point, strict=True) for place in each.places}
        shapes = request.sizes.at(sized)
        if any(shapes[name][axis] not in span for (name, axis), span in request.sizes.spans.items()):
            continue
        feeds = {}
        for name, spec in request.sizes.specs.items():
            shape = list(shapes[name])
            made = rng.standard_normal(shape) if spec.dtype.kind == "f" else rng.integers(0, 2, shape)
            feeds[name] = np.asarray(values[name](rng, shape, *point) if name in (values or ()) else made, spec.dtype)
        try:
            expected = original(feeds)
        except Exception:  # the original does not take these sizes
            continue
        made = dict(zip(model.outputs, expected, strict=False))
        if any(
            np.greater(made[name].shape, model.input_specs[past].dims).any() for name, past in rewritten.caches.items()
        ):
            continue
        given = {name: array.copy() for name, array in interface.padded(model, feeds).items()}
        for name, array in feeds.items():
            given[name][...] = {"f": np.nan, "b": True}.get(array.dtype.kind, 100)
            given[name][tuple(map(slice, array.shape))] = array
        results = static(given)
        declared = [
            tuple(dim.dim_value for dim in each.type.tensor_type.shape.dim) for each in model.proto.graph.output
        ]
        assert [each.shape for each in results] == declared
        for got, wanted in zip(interface.cropped(model, results, len(expected)), expected, strict=True):
            np.testing.assert_allclose(got, wanted, rtol=2e-4, atol=2e-5, strict=True, err_msg=f"at {point}")
        compared += 1
    assert compared > 1
    return rewritten
