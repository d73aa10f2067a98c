"""The same calls on a package's session and on a real InferenceSession."""

import inspect
import queue
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
import pytest

import rocmfix
from tests.packages.support import deployed, weighted
from tests.shared import assert_same_numbers, normal

MODEL = """g (float[n,32] x, float[?,1] shift, float scale) => (float[n,32] y, int64[n] label, float total) {
    a = MatMul(x, w1)  b = Add(a, shift)  y = Mul(b, scale)
    label = ArgMax <axis = 1, keepdims = 0> (y)  total = ReduceSum <keepdims = 0> (y) }"""
FEEDS = {"x": normal(3, 32), "shift": normal(1, 1), "scale": np.array(2, np.float32)}
CPU = "CPUExecutionProvider"


@pytest.fixture(scope="module")
def sessions(tmp_path_factory):
    model, folder = weighted(MODEL), tmp_path_factory.mktemp("drop-in") / "package"
    model.producer_name, model.domain, model.doc_string, model.graph.doc_string = "maker", "org.x", "A model", "A graph"
    onnx.helper.set_model_props(model, {"character": "\n".join("/\\~的é " * 40), "empty": ""})
    deployed(model, folder, dims={"n": "1..4"}, shapes={"shift": "1,1"})
    with rocmfix.load(folder, target="ref", cache=folder.parent / "compiled") as ours:
        yield ours, onnxruntime.InferenceSession(model.SerializeToString(), providers=[CPU])


def described(session):
    meta = session.get_modelmeta()
    fields = [
        "producer_name",
        "graph_name",
        "domain",
        "description",
        "graph_description",
        "version",
        "custom_metadata_map",
    ]
    ports = [*session.get_inputs(), *session.get_outputs(), *session.get_overridable_initializers()]
    return [(each.name, each.type, each.shape) for each in ports], [getattr(meta, name) for name in fields]


def test_it_describes_the_model_as_onnx_runtime_does(sessions):
    ours, real = sessions
    ours.get_inputs()[0].shape[0] = "edited"
    assert described(ours) == described(real)
    assert type(ours.get_session_options()) is type(real.get_session_options())
    assert ours.end_profiling() == real.end_profiling()
    assert onnx.load(ours._model_path).graph.name == "g"
    assert onnxruntime.IOBinding(ours)  # as Optimum does for each session


def test_the_arguments_have_onnx_runtimes_names(sessions):
    ours, real = sessions
    value = ours.run_with_ort_values(None, FEEDS)[0]
    for own, theirs in ((ours, real), (ours.io_binding(), real.io_binding())):
        for name in (name for name in dir(theirs) if name[0] != "_" and hasattr(own, name)):
            assert [*inspect.signature(getattr(own, name)).parameters] == [
                *inspect.signature(getattr(theirs, name)).parameters
            ]
    assert {name for name in dir(value) if name[0] != "_"} - {"content"} <= set(dir(onnxruntime.OrtValue))


def test_set_providers_chooses_between_migraphx_and_the_host(sessions):
    ours, real = sessions
    ours.set_providers([(CPU, {})])
    assert (ours.get_providers(), ours._provider_options) == (real.get_providers(), real._provider_options)
    assert_same_numbers(ours.run(None, FEEDS), real.run(None, FEEDS))
    assert ours.migraphx_share == 0
    ours.set_providers(["ROCMExecutionProvider"], provider_options=[{"device_id": 0}])
    assert ours._providers == [*ours.get_provider_options()] == ["MIGraphXExecutionProvider", CPU]
    assert_same_numbers(ours.run(None, FEEDS), real.run(None, FEEDS))
    assert ours.migraphx_share > 0.9


def ort_values():
    return {name: onnxruntime.OrtValue.ortvalue_from_numpy(each) for name, each in FEEDS.items()}


def with_none(session):
    return session.run(output_names=["total", "y"], input_feed={**ort_values(), "sid": None})


def with_values_that_are_edited_and_fed_back(session):
    y, label, _ = session.run_with_ort_values(None, ort_values())
    facts = [(each.shape(), each.data_type(), each.element_type(), each.device_name()) for each in (y, label)]
    assert facts == [([3, 32], "tensor(float)", 1, "cpu"), ([3], "tensor(int64)", 7, "cpu")]
    y.numpy()[0] = 1
    return [each.numpy() for each in session.run_with_ort_values(["y"], {**ort_values(), "x": y})]


def with_a_binding(session):
    binding, x, y = session.io_binding(), FEEDS["x"].copy(), np.zeros((3, 32), np.float32)
    total = onnxruntime.OrtValue.ortvalue_from_shape_and_type([], np.float32)
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_cpu_input("shift", FEEDS["shift"])
    binding.bind_ortvalue_input("scale", ort_values()["scale"])
    binding.bind_output("label")
    binding.bind_output("y", "cpu", 0, onnx.TensorProto.FLOAT, y.shape, y.ctypes.data)
    binding.bind_ortvalue_output("total", total)
    session.run_with_iobinding(binding)
    first = binding.copy_outputs_to_cpu()[1].copy()
    x *= 2
    session.run_with_iobinding(binding)
    return [first, y, total.numpy().copy(), *(each.numpy().copy() for each in binding.get_outputs())]


@pytest.mark.parametrize("calls", [with_none, with_values_that_are_edited_and_fed_back, with_a_binding])
def test_each_way_to_run_gives_onnx_runtimes_results(sessions, calls):
    ours, real = map(calls, sessions)
    assert [(type(each), each.dtype, each.shape) for each in ours] == [(type(x), x.dtype, x.shape) for x in real]
    assert_same_numbers(ours, real)


def test_run_async_calls_back_with_the_results_or_the_error(sessions):
    (ours, real), answers = sessions, queue.Queue()
    ours.run_async(None, FEEDS, lambda *answer: answers.put(answer), "mine")
    results, *rest = answers.get(timeout=60)
    assert rest == ["mine", ""]
    assert_same_numbers(results, real.run(None, FEEDS))
    ours.run_async(None, {}, lambda *answer: answers.put(answer), None)
    assert "'x' is missing" in answers.get(timeout=60)[2]


def test_a_bad_binding_gets_a_clear_error(sessions):
    session, small = sessions[0], np.zeros(2, np.float32)
    binding = session.io_binding()
    for name, each in FEEDS.items():
        binding.bind_cpu_input(name, each)
    with pytest.raises(rocmfix.InputError, match="no output is bound"):
        session.run_with_iobinding(binding)
    with pytest.raises(rocmfix.InputError, match="pointer on 'cuda'"):
        binding.bind_input("x", "cuda", 0, np.float32, [2], small.ctypes.data)
    with pytest.raises(rocmfix.InputError, match="its own io_binding"):
        session.run_with_iobinding(SimpleNamespace())
    binding.bind_output("y", "cpu", 0, np.float32, [2], small.ctypes.data)
    with pytest.raises(rocmfix.InputError, match=r"'y' has float32\[3, 32\], and the buffer is float32\[2\]"):
        session.run_with_iobinding(binding)
