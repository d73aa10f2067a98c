from pathlib import Path

import onnx
import pytest

import fixtures
from fixtures.cases import CASES, GPU_CASES, write_case
from rocmfix.graph import protos
from rocmfix.graph.load import load
from rocmfix.inputs.input_files import read_inputs


def test_every_text_has_a_label():
    assert {path.stem for path in Path(fixtures.__file__).with_name("cases").iterdir()} == {*CASES, *GPU_CASES}


@pytest.mark.parametrize("name", CASES)
def test_a_case_holds_its_culprits_and_takes_its_sample(name, tmp_path):
    path, inputs = write_case(name, tmp_path)
    model = load(path)
    assert set(CASES[name]["culprits"]) <= {"*", *(node.name for node in protos.all_nodes(model.proto.graph))}
    assert read_inputs([str(inputs)], model.input_specs).keys() == model.inputs.keys()
    onnx.checker.check_model(path)
