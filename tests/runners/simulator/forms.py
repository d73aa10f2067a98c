"""Many forms of an operator in one seeded model, since each compile on the simulator is slow."""

import ml_dtypes
import numpy as np
import onnxruntime
from onnx import ValueInfoProto, helper, numpy_helper

from tests.runners import jobs

BFLOAT16 = ml_dtypes.bfloat16


class Forms:
    """Its floating-point values are of type `precision`, and are stored as `dtype`."""

    def __init__(self, precision=np.float32, dtype=None):
        self.precision, self.dtype = precision, dtype or precision
        self.random = np.random.default_rng(0)
        self.feeds, self.constants, self.nodes, self.outputs = {}, [], [], {}

    def normal(self, *shape):
        return self.random.normal(size=shape).astype(self.precision).astype(self.dtype)

    def feed(self, array):
        name = f"input{len(self.feeds)}"
        self.feeds[name] = array
        return name

    def input(self, *shape):
        return self.feed(self.normal(*shape))

    def integers(self, dtype, *shape):
        limits = np.iinfo(dtype)
        return self.feed(self.random.integers(limits.min, limits.max, shape, dtype, endpoint=True))

    def constant(self, array):
        self.constants.append(numpy_helper.from_array(np.asarray(array), f"constant{len(self.constants)}"))
        return self.constants[-1].name

    def node(self, operator, *inputs, outputs=1, **attributes):
        names = [f"value{len(self.nodes)}_{index}" for index in range(outputs)]
        self.nodes.append(helper.make_node(operator, inputs, names, **attributes))
        return names[0] if outputs == 1 else names

    def add(self, label, operator, *inputs, **attributes):
        self.outputs[label] = self.node(operator, *inputs, **attributes)

    def model(self):
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
            for name, array in self.feeds.items()
        ]
        outputs = [ValueInfoProto(name=name) for name in self.outputs.values()]
        graph = helper.make_graph(self.nodes, "forms", inputs, outputs, self.constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 22)], ir_version=10)

    def on_simulator(self, simulate, arch="gfx90a"):
        return dict(zip(self.outputs, simulate(self.model(), self.feeds, arch), strict=True))

    def outcome(self, engine, **job):
        feeds = {name: array.tobytes() for name, array in self.feeds.items()}
        return jobs.ask(engine, self.model().SerializeToString(), until="run", feeds=feeds, **job)

    def on_onnx_runtime(self):
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        session = onnxruntime.InferenceSession(self.model().SerializeToString(), options)
        return dict(zip(self.outputs, session.run(None, self.feeds), strict=True))


def assert_agrees(simulate, build, dtype=np.float32, arch="gfx90a", roundings=1):
    """Compares with ONNX Runtime in float32, allowing for so many roundings of the result to `dtype`."""
    forms, reference = Forms(dtype), Forms(dtype, np.float32)
    build(forms)
    build(reference)
    results = forms.on_simulator(simulate, arch)
    rounding = float(ml_dtypes.finfo(dtype).eps) / 2
    for label, expected in reference.on_onnx_runtime().items():
        assert results[label].shape == expected.shape, label
        if expected.dtype != np.float32:
            np.testing.assert_array_equal(results[label], expected, err_msg=label)
            continue
        # Roundings before the last one are relative to the partial results, not to this element.
        slack = (2e-6 + (roundings - 1) * rounding) * np.abs(expected).max()
        actual = results[label].astype(np.float32)
        np.testing.assert_allclose(actual, expected, rtol=rounding, atol=slack, equal_nan=False, err_msg=label)
