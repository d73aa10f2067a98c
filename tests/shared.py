"""One warm MIGraphX and one reference for the whole run, and a short way to write models."""

import atexit
import functools

import numpy as np
import onnx
from onnx import helper, numpy_helper

from rocmfix.migraphx.engine import Engine, EngineOptions
from rocmfix.reference.reference import Reference


@functools.cache
def engine():
    """Real MIGraphX. Where it is missing, the tests fail."""
    started = Engine(EngineOptions(target="ref", timeout=30))
    atexit.register(started.close)
    return started


@functools.cache
def reference():
    started = Reference()
    atexit.register(started.close)
    return started


def text_model(graph, opset=17, **domains):
    """A model from ONNX text. Other domains go by keyword, with _ for each dot: com_microsoft=1."""
    imports = {"": opset, **{name.replace("_", "."): version for name, version in domains.items()}}
    listed = ", ".join(f'"{name}": {version}' for name, version in imports.items())
    return onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{listed}]>\n{graph}")


class Const:
    """Marks an input of `node_model` as an initializer."""

    def __init__(self, data, dtype=None):
        self.array = np.asarray(data, dtype)


def node_model(op_type, *inputs, outputs=1, opset=17, domain="", version=1, **attributes):
    """A one-node model and its feeds. An input is an array (fed), a Const, or None (left blank)."""
    names = ["" if each is None else f"in{position}" for position, each in enumerate(inputs)]
    named = [(name, each) for name, each in zip(names, inputs, strict=True) if name]
    feeds = {name: np.asarray(each) for name, each in named if not isinstance(each, Const)}
    results = [f"out{position}" for position in range(outputs)]
    graph = helper.make_graph(
        [helper.make_node(op_type, names, results, "subject", domain=domain, **attributes)],
        "one_node",
        [helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(a.dtype), a.shape) for n, a in feeds.items()],
        [onnx.ValueInfoProto(name=name) for name in results],
        [numpy_helper.from_array(each.array, name) for name, each in named if isinstance(each, Const)],
    )
    imports = [helper.make_opsetid("", opset), *([helper.make_opsetid(domain, version)] if domain else [])]
    return helper.make_model(graph, opset_imports=imports, ir_version=10), feeds


def normal(*shape, dtype=np.float32, seed=0):
    return np.asarray(np.random.default_rng(seed).standard_normal(shape)).astype(dtype)
