import io
import json
from dataclasses import replace
from pathlib import Path

import pytest

import fixtures
from fixtures.cases import CASES
from rocmfix.crashlog.check import FailedCheck
from rocmfix.crashlog.program import TracedNode
from rocmfix.crashlog.reader import read_log
from rocmfix.errors import InputError
from rocmfix.findings import NextStep, Stage
from rocmfix.report.crash_log import write_log
from tests.inputs.mutation import mutants, survivors
from tests.report.samples import CONCAT, FAILED, FIXED, NO_MIGRAPHX, tensor
from tests.report.snapshot import assert_snapshot

DCU = Path(fixtures.__file__).with_name("dcu-concat-abort.log").read_text()
DRIVER = """\
Running [ MIGraphX Version: 2.9.0.abc ]: migraphx-driver compile m.onnx --input-dim @x 1 3 8 8 @y:0 1 4 --gpu
Reading: models/m.onnx
module: "main"
x = @param:x -> half_type, {1, 3, 8, 8}, {192, 64, 8, 1}, target_id=0
@1 = relu(x) -> half_type, {1, 3, 8, 8}, {192, 64, 8, 1}, target_id=0
module: "Loop_3_loop"
i = @param:i -> int64_type, {1}, {0}, target_id=0
terminate called after throwing an instance of 'migraphx::version_2_9_0::exception'
  what():  /build/AMDMIGraphX/src/include/migraphx/op/dot.hpp:80: compute_shape: DOT: inner dimensions {8} x {4}
Aborted (core dumped)
"""
C_API = """\
operator: Relu\t/act/Relu
@3 = relu(@2) -> float_type, {2}, {1}

operator: Mish\t/act/Mish
migraphx_parse_onnx: Error: src/onnx/onnx_parser.cpp:576: parse_graph: Unknown operator: Mish
"""
PYTHON = """\
Traceback (most recent call last):
  File "serve.py", line 4, in <module>
    program = migraphx.parse_onnx("m.onnx")
RuntimeError: /build/AMDMIGraphX/src/onnx/checks.cpp:35: check_arg_empty: PARSE_TopK: k input must be constant
"""
PROVIDER = """\
MIOpen Error: /build/MIOpen/src/db.cpp:20: no tuning database
MIGraphX Error: /build/AMDMIGraphX/src/onnx/parse_resize.cpp:99: parse: PARSE_RESIZE: mode is not supported
2025-01-02 03:04:05.6 \x1b[1;31m[E:onnxruntime:, sequential_executor.cc:516 ExecuteKernel] Non-zero status code \
returned while running MGXKernel_graph_1 node. Name:'MIGraphXExecutionProvider_1' Status Message: Failed to call \
function\x1b[m
"""
ASSERTION = """\
python3: src/argument.cpp:152: argument migraphx::version_2_14_0::argument::reshape(const shape &) const: \
Assertion `s.bytes() <= n' failed.
已放弃 (核心已转储)
"""
EXPECTED = {
    DRIVER: (80, "compute_shape", "DOT: inner dimensions {8} x {4}", "MatMul", "SIGABRT"),
    C_API: (576, "parse_graph", "Unknown operator: Mish", "Mish", None),
    PYTHON: (35, "check_arg_empty", "PARSE_TopK: k input must be constant", "TopK", None),
    PROVIDER: (99, "parse", "PARSE_RESIZE: mode is not supported", "Resize", None),
    ASSERTION: (152, "reshape", "Assertion `s.bytes() <= n' failed", None, "SIGABRT"),
}
PASTES = {
    "as printed": str,
    "one line": lambda text: " ".join(text.split()),
    "windows": lambda text: text.replace("\n", "\r\n"),
    "escaped": lambda text: text.replace("\n", "\\n"),
    "prefixed": lambda text: "".join(f"web-1  | {line}\n" for line in text.splitlines()),
}


def explained(log, format="text", report=None):
    step = NextStep(reason="To find the node, run this on any machine", command="rocmfix check model.onnx")
    write_log(log, format, stream := io.StringIO(), [step], report)
    return stream.getvalue()


def test_the_dcu_log():
    log = read_log(DCU)
    assert (log.build.version, log.build.numbering, log.build.base) == ("5.1.0", "hygon", "ROCm 6.2 or later")
    assert log.check == FailedCheck(
        message="concat: Number of dimensions do not match",
        file="/home/migraphx/src/include/migraphx/check_shapes.hpp",
        line=233,
        function="same_ndims",
    )
    assert (log.operator, log.onnx_operators, log.signal) == ("concat", ("Concat",), "SIGABRT")
    assert (log.last_instruction.text[:13], log.last_instruction.shape) == ("@351 = concat", (1, 640, 4, 3))
    assert log.rule == "empty-concat-input"
    assert "error[empty-concat-input]" in explained(log)
    assert "Likely cause: " in explained(log)


def test_snapshot():
    logs = [DCU, DRIVER, C_API, "operator: Pad\nSegmentation fault"]
    assert_snapshot("logs.txt", "\n".join(explained(replace(read_log(each), rule=None)) for each in logs))


@pytest.mark.parametrize("paste", PASTES)
@pytest.mark.parametrize("text", EXPECTED, ids=["driver", "c", "python", "provider", "assertion"])
def test_every_source_however_it_is_pasted(text, paste):
    log = read_log(PASTES[paste](text))
    operator = next(iter(log.onnx_operators), None)
    assert (log.check.line, log.check.function, log.check.message, operator, log.signal) == EXPECTED[text]


def test_inputs_build_and_trace():
    log = read_log(DRIVER)
    assert log.inputs == (tensor("x", "float16", 1, 3, 8, 8), tensor("y:0", None, 1, 4))
    assert (log.build.numbering, log.build.rocm, log.build.base) == ("upstream", "6.1", "ROCm 5.7 to 6.1")
    assert log.model_path == "models/m.onnx"
    assert read_log(C_API).traced_node == TracedNode(op_type="Mish", name="/act/Mish")
    assert read_log(C_API.splitlines()[-1]).traced_node is None
    assert read_log(DRIVER.replace("2_9_0", "1").partition("terminate")[2]).build.base == "ROCm 5.5 or earlier"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("migraphx_parse_onnx: Error: unordered_map::at\nmore", "unordered_map::at"),
        ("$ migraphx-driver perf m.onnx\n  what():  std::bad_alloc\nAborted", "std::bad_alloc"),
        ("p = migraphx.parse_onnx(path)\nIndexError: _Map_base::at", "_Map_base::at"),
        (PROVIDER.splitlines()[-1], "Failed to call function"),
        ("$ migraphx-driver run m.onnx\ndouble free or corruption (out)\nAborted", "double free or corruption (out)"),
    ],
)
def test_failures_with_no_source_location(text, message):
    assert read_log(text).check == FailedCheck(message=message)


def test_a_shape_check_is_not_the_shape_operator():
    log = read_log("MIGraphX Error: src/shape.cpp:375: lens: SHAPE: lens() called on a dynamic shape")
    assert (log.operator, log.onnx_operators) == (None, ())


def test_the_words_of_every_case_are_read():
    errors = [case["error"] for case in CASES.values() if case.get("error", "").startswith("src/")]
    assert len(errors) > 40
    for error in errors:
        check = read_log(f"MIGraphX Error: {error}").check
        assert f"{check.file}:{check.line}: {check.function}: {check.message}" == error


@pytest.mark.parametrize(
    "text",
    [
        "",
        "Segmentation fault (core dumped)",
        "what():  /torch/csrc/module.cpp:12: bad\nAborted",
        DRIVER.partition("terminate")[0],
    ],
)
def test_text_with_no_migraphx_failure(text):
    with pytest.raises(InputError, match="no MIGraphX failure"):
        read_log(text)


@pytest.mark.parametrize(
    ("report", "words", "nodes"),
    [
        (FAILED, "The same failure happens here, at Concat '/Concat_1' (node 38 of 40).", ["/Concat_1"]),
        (replace(FAILED, findings=(replace(CONCAT, migraphx_error="other"),)), "The likeliest node", ["/Concat_1"]),
        (replace(FIXED, stages=(Stage(name="parse", status="passed"),)), "did not happen here", []),
        (replace(FIXED, stages=()), "was not tried here", []),
        (NO_MIGRAPHX, "reached no verdict", []),
    ],
)
def test_with_a_model_it_points_at_the_node(report, words, nodes):
    assert words in explained(read_log(DCU), report=report)
    document = json.loads(explained(read_log(DCU), "json", report))
    assert [node["name"] for node in document["nodes"]] == nodes
    assert (document["reproduced"], document["report"]) == (report is FAILED, report.to_dict())


@pytest.mark.parametrize(
    "piece", ["a", " ", "@param:", "@1 = a", "x.cpp:1: ", "operator: ", "migraphx.parse_onnx", "9"]
)
def test_long_repetitive_logs(piece):
    assert read_log(piece * (100_000 // len(piece)) + "\n" + DCU).check.line == 233


def test_mutated_logs_are_read_or_refused():
    pieces = [*"\n\0:@{}' \x1b\udc80٣", "9" * 5000, ".cpp:1: ", "what(): ", "version_", "@param:", "--input-dim @"]
    for log in survivors(read_log, mutants([DCU[-500:], *EXPECTED], pieces, 800)):
        assert explained(log).replace("\n", "").isprintable()
        assert json.loads(explained(log, "json"))["signal"] == log.signal
