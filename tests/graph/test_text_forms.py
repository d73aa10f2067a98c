"""Whatever `onnx.save` writes is read."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from rocmfix import InputError
from rocmfix.graph.load import load
from tests.shared import check, fix, normal, text_model


def weighted(op_type="Relu"):
    model = text_model(f"g (float[2,300] x) => (float[2,300] y) {{ [a] t = Mul(x, w) [b] y = {op_type}(t) }}", 18)
    model.graph.initializer.append(numpy_helper.from_array(normal(2, 300), "w"))
    return model


@pytest.mark.parametrize(
    ("name", "form"),
    [
        *((f"m.{suffix}", None) for suffix in ("textproto", "prototxt", "pbtxt", "json", "onnxjson")),
        *(("m.onnx", form) for form in ("textproto", "json", "onnxtxt")),
        ("m.json", "protobuf"),
    ],
)
def test_every_form_is_read_whatever_the_file_is_called(tmp_path, name, form):
    onnx.save(weighted(), tmp_path / name, form)
    graph = load(tmp_path / name).proto.graph
    assert graph.node == weighted().graph.node
    np.testing.assert_allclose(numpy_helper.to_array(graph.initializer[0]), normal(2, 300), 1e-5)


@pytest.mark.parametrize("name", ["m.textproto", "m.json"])
def test_a_text_model_with_external_data_is_checked_and_repaired(tmp_path, out, name):
    onnx.save(weighted("Mish"), tmp_path / name, save_as_external_data=True, location="m.data")
    assert [each.node.name for each in check(tmp_path / name).errors] == ["b"]
    assert fix(tmp_path / name, out).verdict == "pass"
    onnx.checker.check_model(out)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("m.json", b'{"schema_version": 1}', "not valid ONNX in JSON"),
        ("m.json", b'{"ir_version": "10", "graph": {', "not valid ONNX in JSON"),
        ("m.json", b"7", "not valid ONNX in JSON"),
        ("m.json", b"{}", "holds no graph"),
        ("m.json", b"[" * 100_000, "not valid ONNX in JSON"),
        ("m.prototxt", b'layer { type: "Convolution" }', 'no field named "layer"'),
        ("m.textproto", b"graph { " + b"node { attribute { g { " * 2000, "text format"),
        ("m.textproto", b'ir_version: 10 doc_string: "' + b"x" * 100_000, "text format"),
        ("m.textproto", b"ir_version: \xff", "text format"),
    ],
    ids=range(9),
)
def test_other_text_is_refused_in_few_words(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=cause) as raised:
        load(tmp_path / name)
    assert len(str(raised.value)) < 700
