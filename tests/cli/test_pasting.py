"""What rocmfix suggests goes through a real shell, and means the same afterwards."""

import json
import os
import subprocess
import sys
from itertools import pairwise

import onnx
import pytest
from onnx import TensorProto, helper

import rocmfix
from rocmfix import InputError
from rocmfix.cli.arguments import regroup
from rocmfix.inputs.command_line import dim_flags, join, shape_flags
from rocmfix.inputs.options import CheckOptions
from rocmfix.inputs.ranges import Span
from rocmfix.inputs.request import read_request
from tests.shared import check, freeze

NAMES = [
    "past + new", "a=b", "a=1", "rows, columns", "it's", '"quoted"', "$HOME", "`id`", "-x", "--dim", "序列 长度",
    "宽，高", "x:0", "(n - 1)//2", "a;b", "@x", "12", "*", "a\\b", "!last", "#", "tab\there", " padded ", "~",
]  # fmt: skip


def summing(shapes):
    inputs = [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name, shape in shapes.items()]
    nodes = [helper.make_node("Relu", [name], [f"y{at}"]) for at, name in enumerate(shapes)]
    outputs = [
        helper.make_tensor_value_info(f"y{at}", TensorProto.FLOAT, each) for at, each in enumerate(shapes.values())
    ]
    graph = helper.make_graph(nodes, "g", inputs, outputs)
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 17)])


def words_of(command):
    printed = subprocess.run(["bash", "-c", f"printf '%s\\0' {command}"], capture_output=True, check=True).stdout
    return regroup([os.fsdecode(each) for each in printed.split(b"\0")[:-1]])


def pasted(command, folder):
    script = f'rocmfix() {{ {join([sys.executable])} -m rocmfix "$@"; }}\n{command}'
    return subprocess.run(["bash", "-c", script], capture_output=True, text=True, cwd=folder)


def test_each_name_comes_back_as_a_dimension_and_as_an_input():
    model = summing({name: [1, name] for name in NAMES})
    spans = {name: Span(1, size) for size, name in enumerate(NAMES, 2)}
    shapes = {name: (1, span) for name, span in spans.items()}
    for option, flags in (("dims", dim_flags(spans)), ("shapes", shape_flags(shapes))):
        words = words_of(join(flags))
        assert words == flags
        assert read_request(model, CheckOptions(**{option: words[1::2]})).sizes.extents == shapes


ODD = summing({"-in $put": ["batch size", "past + 新"], "it's=x,y": [None, 2]})


def test_the_flags_in_an_error_and_in_a_report_give_what_deploy_chooses(tmp_path):
    onnx.save(ODD, tmp_path / "-a model.onnx")
    with pytest.raises(InputError) as refusal:
        freeze(ODD, tmp_path / "out.onnx")
    flags = str(refusal.value).splitlines()[-1].strip()

    step = check(tmp_path / "-a model.onnx").next_steps[-1]
    by_itself = pasted(f"{step.command} --format json", tmp_path)
    report = json.loads(by_itself.stdout)
    assert report["chosen_sizes"]["flags"] == flags and flags in by_itself.stderr
    assert all(each["reason"] in by_itself.stderr for each in report["chosen_sizes"]["sizes"])

    words = words_of(flags)
    given = {flag: [value for name, value in pairwise(words) if name == flag] for flag in ("--dim", "--shape")}
    told = rocmfix.deploy(ODD, tmp_path / "told", dims=given["--dim"], shapes=given["--shape"], target="ref")
    assert (by_itself.returncode, told.exit_status, told.chosen_sizes) == (0, 0, None)
    chosen, stated = (
        json.loads((tmp_path / each / "manifest.json").read_text()) for each in ("-a model.package", "told")
    )
    assert chosen["profiles"] == stated["profiles"]


def test_many_inputs_give_short_errors_and_commands(tmp_path):
    model = summing({f"layers.{layer}.keys_and_values": ["batch", "length so far", 4] for layer in range(60)})
    onnx.save(model, tmp_path / "m.onnx")
    for options in ({}, {"dims": "length=3"}, {"shapes": "key=1,2,4"}):
        with pytest.raises(InputError) as refusal:
            freeze(model, tmp_path / "out.onnx", **options)
        assert len(str(refusal.value)) < 400
    again = check(tmp_path / "m.onnx").next_steps[0].command
    assert words_of(again)[3:7] == ["--dim", "batch=1", "--dim", "length so far=128"]


def test_on_a_terminal_an_empty_answer_takes_the_offer(out):
    questions = []
    report = freeze(summing({"x": ["batch", 4]}), out, ask=lambda question: questions.append(question) or "")
    assert "--dim batch=1..8" in questions[0] and report.result.inputs[0].shape == (8, 4)
