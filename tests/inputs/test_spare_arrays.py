"""A sample may hold more than the model's inputs, unless that looks like a wrong name."""

import json

import numpy as np
import onnx
import pytest

from rocmfix.errors import InputError
from rocmfix.inputs.request import read_request
from rocmfix.inputs.settings import Settings
from tests.shared import cli, normal, text_model

MODEL = text_model("g (float[2] a, float[2] b) => (float[2] y) { y = Add(a, b) }")
A, B = normal(2), normal(2, seed=1)


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("both.npz", a=A, b=B, label=np.array({"never": "unpickled"}))
    np.savez("unnamed.npz", A, B, label=A)
    np.savez("three.npz", A, B, A)
    np.savez("half.npz", a=A, label=B)
    np.save("b.npy", B)
    (tmp_path / "set").mkdir()
    for position, array in enumerate((A, B, A)):
        onnx.save_tensor(onnx.numpy_helper.from_array(array), f"set/input_{position}.pb")


@pytest.mark.parametrize(
    ("options", "ignored"),
    [
        ({"inputs": "both.npz"}, "'label' in both.npz"),
        ({"inputs": "unnamed.npz"}, "'label'"),
        ({"inputs": ["half.npz", "b=b.npy"]}, "'label'"),
        ({"inputs": ["half.npz", "b=both.npz"]}, "'label'"),
        ({"inputs": "half.npz", "values": "b=b.npy"}, "'label'"),
        ({"inputs": "set"}, "'input_2.pb'"),
        ({"inputs": {"a": A, "b": B, "label": None}}, "'label'"),
    ],
)
def test_a_spare_array_gets_a_note(options, ignored):
    request = read_request(MODEL, Settings(**options))
    assert {name: list(each) for name, each in request.given.items()} == {"a": list(A), "b": list(B)}
    (note,) = request.notes
    assert f"Ignored {ignored}" in note


@pytest.mark.parametrize("inputs", ["half.npz", "three.npz", {"a": A, "label": B}])
def test_beside_a_missing_input_it_is_refused(inputs):
    with pytest.raises(InputError, match=r"holds '(label|arr_0)'.*nothing gives .*'b'"):
        read_request(MODEL, Settings(inputs=inputs))


@pytest.mark.parametrize("words", [["check", "--target", "ref"], ["inspect"]])
def test_the_note_is_in_the_report(words):
    onnx.save(MODEL, "m.onnx")
    done = cli(*words, "m.onnx", "--inputs", "both.npz", "--format", "json")
    assert done.returncode == 0
    assert "Ignored 'label' in both.npz: the model has no such input." in json.loads(done.stdout)["notes"]
