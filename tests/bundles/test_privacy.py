import io
import json

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from rocmfix import api
from rocmfix.graph import protos
from tests.shared import node_model, normal, text_model

pytestmark = pytest.mark.usefixtures("warm_replay")

GRAPH = """g (float[hidden_dim,4] hidden_x, int64 hidden_n, float[4] hidden_s, bool c) => (
    float[?,?] a, float[?] b, float[?] r, float[?] f, float[?] s, float[?,?] m, float[?] e, float[?] h
) <float[4] hidden_w = {731.125, 731.25, 731.375, 731.5}, float[4] outside = {735.125, 735.25, 735.375, 735.5},
   float[2,4] wide = {736.125, 736.25, 736.375, 736.5, 736.125, 736.25, 736.375, 736.5}, int64 zero = {0},
   int64 one = {1}> {
    [hidden_scaler] a = ai.onnx.ml.Scaler <offset = [732.125, 732.25, 732.375, 732.5], scale = [732.625]> (hidden_x)
    k = Constant <value_floats = [733.125, 733.25, 733.375, 733.5]> ()
    [hidden_custom] b = com.example.Blend <table = "/home/someone/hidden_file.txt"> (hidden_s, k, hidden_w)
    whole = Range (zero, hidden_n, one)
    r = Cast <to = 1> (whole)
    f = local.Block (hidden_s)
    s = If (c) <
        then_branch = hidden_body () => (float[3] t) { t = Constant <value = float[3] {737.125, 737.25, 737.375}> () },
        else_branch = other () => (float[2] u) <float[2] inner = {738.125, 738.25}> { u = Neg (inner) }>
    [hidden_sum] m = ReduceLogSumExp <axes = [1]> (wide)
    e = Mul (hidden_s, outside)
    h = ReduceLogSumExp <axes = [0]> (hidden_s)
}
<domain: "local", opset_import: ["" : 17]>
Block (p) => (q) { hidden_k = Constant <value = float[4] {734.125, 734.25, 734.375, 734.5}> ()  q = Mul (p, hidden_k) }
"""
SAMPLE = {
    "hidden_x": np.full((2, 4), 741.125, np.float32),
    "hidden_s": np.array([742.125, 742.25, 742.375, 742.5], np.float32),
    "c": np.array(True),
}
PLANTED = [whole + part for whole in (*range(731, 739), 741, 742) for part in (0.125, 0.25, 0.375, 0.5)]


@pytest.fixture
def planted(tmp_path, monkeypatch):
    """The path of a model that has something private in every place that can hold it, and its options."""
    folder = tmp_path / "home" / "someone" / "secret-project"
    folder.mkdir(parents=True)
    model = text_model(GRAPH, local=1, com_example=1, ai_onnx_ml=1)
    trace = 'File "/home/someone/secret-project/net.py", line 3, in forward\n    secret_code()'
    for each in (model, model.graph, *protos.all_nodes(model.graph), *model.functions, *model.functions[0].node):
        each.doc_string = trace
        each.metadata_props.add(key="pkg.torch.onnx.stack_trace", value=trace)
    model.graph.node[3].name = "/home/someone/range"
    outside = model.graph.initializer[1]
    (folder / "hidden_weights.bin").write_bytes(bytes(32) + numpy_helper.to_array(outside).tobytes() + bytes(32))
    outside.ClearField("float_data")
    outside.data_location = onnx.TensorProto.EXTERNAL
    for key, value in (("location", "hidden_weights.bin"), ("length", "16"), ("offset", "32")):
        outside.external_data.add(key=key, value=value)
    (folder / "hidden_model.onnx").write_bytes(model.SerializeToString())
    np.savez(folder / "secret-sample.npz", **SAMPLE)
    monkeypatch.setenv("SECRET_TOKEN", "secret-token")
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{folder}/lib")
    options = {"inputs": folder / "secret-sample.npz", "values": ["hidden_n=7451"], "dims": ["hidden_dim=2"]}
    return folder / "hidden_model.onnx", options


def found(members, secrets):
    return sorted({(name, each) for name, data in members.items() for each in secrets if each in name.encode() + data})


def test_no_weight_sample_or_path_is_in_a_bundle(bundle, planted, tmp_path):
    path, options = planted
    made = bundle(path, **options)
    assert len(made.reproducers) == len(made.manifest["failures"]) >= 7
    numbers = [spelling for each in PLANTED for spelling in (np.float32(each).tobytes(), str(each).encode())]
    words = [b"secret", b"SECRET", b"someone", str(tmp_path).encode(), b"hidden_file", b"hidden_weights", b"=7451"]
    assert found(made.members, [*numbers, *words, np.int64(7451).tobytes(), b" 7451"]) == []
    assert b"hidden_scaler" in made.members["report.json"]
    assert "--dim hidden_dim=2 --inputs SAMPLES --value hidden_n=VALUE" in made.manifest["command"]


def test_anonymize_leaves_no_name_even_in_the_whole_model(bundle, planted):
    path, options = planted
    made = bundle(path, **options, anonymize=True, include_model=True)
    # The whole model has to keep its attributes, since they say what it computes.
    members = {name: data.replace(b"/home/someone/hidden_file.txt", b"") for name, data in made.members.items()}
    assert found(members, [b"hidden", b"secret", b"someone"]) == []
    operators = [
        [(each.code, each.node.op_type) for each in report.errors] for report in (made.report, api.check(made.path))
    ]
    assert set(operators[0]) == set(operators[1])


def test_anonymize_reaches_the_names_in_an_error(bundle):
    made = bundle.case("maxpool_indices", anonymize=True)
    assert "MaxPool_5_out1" in made.report.errors[0].migraphx_error
    assert found(made.members, [b"MaxPool_5"]) == []
    assert 'Input "tensor_' in json.loads(made.members["report.json"])["findings"][0]["migraphx_error"]


def test_a_reproducer_counts_though_its_error_has_a_bare_name_that_changed(bundle):
    made = bundle.case("loop_growing_state", anonymize=True)
    assert "for parameter: tensor_" in made.manifest["failures"][0]["said"]
    assert [each.code for each in api.check(made.path).errors] == [each.code for each in made.report.errors]


def test_include_model_adds_the_model_with_its_external_data(bundle, tmp_path):
    members = bundle.case("external_data_key_order", include_model=True).members
    assert members["model/model.onnx"] == (tmp_path / "cases/external_data_key_order.onnx").read_bytes()
    assert (
        members["model/external_data_key_order.data"] == (tmp_path / "cases/external_data_key_order.data").read_bytes()
    )


def test_a_sparse_constant_keeps_neither_its_values_nor_their_places(bundle):
    values, places = np.array([731.125, 731.25], np.float32), np.array([41, 97])
    sparse = helper.make_sparse_tensor(numpy_helper.from_array(values, "v"), numpy_helper.from_array(places), [100])
    model = text_model("g (float[100] x) => (float[100] y) { k = Constant <value_int = 0> () y = Add (x, k) }")
    model.graph.node[0].attribute[0].CopyFrom(helper.make_attribute("sparse_value", sparse))
    made = bundle(model)
    assert made.models[0].graph.node[0].attribute[0].name == "sparse_value"
    assert found(made.members, [values[0].tobytes(), places[1].tobytes()]) == []


def test_a_decision_tree_keeps_its_links_but_not_what_it_learned(bundle):
    links = {"nodes_nodeids": [0, 1, 2], "nodes_truenodeids": [1, 0, 0], "nodes_falsenodeids": [2, 0, 0]}
    leaves = {"target_ids": [0, 0], "target_nodeids": [1, 2], "target_treeids": [0, 0], "nodes_treeids": [0, 0, 0]}
    learned = {"nodes_featureids": [2, 0, 0], "nodes_values": [731.125, 0, 0], "target_weights": [731.25, 731.5]}
    form = {"domain": "ai.onnx.ml", "version": 3, "n_targets": 1, "nodes_modes": ["BRANCH_LEQ", "LEAF", "LEAF"]}
    made = bundle(node_model("TreeEnsembleRegressor", normal(2, 3), **links, **leaves, **learned, **form)[0])
    assert made.reproducers[0]["valid"]
    assert found(made.members, [np.float32(each).tobytes() for each in PLANTED]) == []


def test_the_stored_outputs_are_the_references_for_the_stored_inputs(bundle):
    made = bundle.case("clip_only_min_attribute")
    (data,) = made.inputs().values()
    expected = np.load(io.BytesIO(made.members[made.reproducers[0]["expected"][0]["file"]]))
    assert data.min() < 0
    np.testing.assert_array_equal(expected, np.maximum(data, 0))
