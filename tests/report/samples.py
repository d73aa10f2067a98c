"""Reports that between them use every field."""

import dataclasses
import io
from dataclasses import replace
from importlib import import_module

from rocmfix.findings import (
    Change,
    Coverage,
    Difference,
    Finding,
    MigraphxInfo,
    ModelInfo,
    NearbyNode,
    NextStep,
    NodeRef,
    Report,
    Stage,
    TensorInfo,
    ValuePair,
    WrittenFile,
)
from rocmfix.report.several import joined

FORMATS = ("text", "json", "markdown", "sarif", "html")


def write(reports, format, stream, several=False):
    report = joined(reports) if several or len(reports) > 1 else reports[0]
    import_module(f"rocmfix.report.{format}").write(report, stream)
    stream.flush()


def rendered(reports, format, encoding="utf-8", **options):
    stream = io.TextIOWrapper(io.BytesIO(), encoding)
    write(reports, format, stream, **options)
    return stream.buffer.getvalue().decode(encoding)


def tensor(name, dtype, *shape, **details):
    return TensorInfo(name=name, dtype=dtype, shape=shape, **details)


def near(op_type, name, inputs, outputs, blamed=False):
    return NearbyNode(name=name, op_type=op_type, inputs=tuple(inputs), outputs=tuple(outputs), blamed=blamed)


X, Y = tensor("x", "float32", "batch", 640, 84, producer="model input"), tensor("y", "float32", None, 640, 84)
HEAD = tensor("/Shape_1_output_0", "int64", 3, producer="Shape '/Shape_1'")
SIZES = tensor("/Shape_2_output_0", "int64", 3)
TAIL = tensor("/Slice_3_output_0", "int64", 0, producer="Slice '/Slice_3'", note="an empty constant")
JOINED = tensor("/Concat_1_output_0", "int64", 3)
BOUNDS = [tensor(name, "int64", 1, producer="constant") for name in ("starts", "ends")]
MODEL = ModelInfo(path="model.onnx", nodes=40, opset=17, bytes=6308, inputs=(X,), outputs=(Y,))
REF = MigraphxInfo(
    version="2.14.0",
    target="ref",
    path="/opt/rocm/lib/libmigraphx_c.so.3",
    found_by="ROCM_PATH",
    target_reason="no device",
)
CONCAT = Finding(
    code="empty-concat-input",
    severity="error",
    evidence="observed",
    stage="parse",
    node=NodeRef(name="/Concat_1", op_type="Concat", index=37, source="head.py:12: out[..., :4] = boxes"),
    headline="does not parse",
    message="MIGraphX reads an empty constant as rank 0.",
    migraphx_error="src/include/migraphx/check_shapes.hpp:233: same_ndims: concat: Number of dimensions do not match",
    fix="exact",
    cause="migraphx",
    attributes={"axis": "0"},
    inputs=(HEAD, TAIL),
    nearby=(
        near("Concat", "/Concat_1", [HEAD, TAIL], [JOINED], blamed=True),
        near("Shape", "/Shape_1", [X], [HEAD]),
        near("Slice", "/Slice_3", [SIZES, *BOUNDS], [TAIL]),
        near("Shape", "/Shape_2", [X], [SIZES]),
        near("Reshape", "/Reshape", [X, JOINED], [Y]),
    ),
)
MISHES = [
    Finding(
        code="unknown-operator",
        severity="error",
        evidence="observed",
        stage="parse",
        node=NodeRef(name=f"/act{index}/Mish", op_type="Mish", index=index),
        headline="does not parse",
        message="MIGraphX has no Mish.",
        migraphx_error="onnx_parser.cpp:576: parse_graph: Unknown operator: Mish",
        fix="approximate",
    )
    for index in range(7)
]
WRONG = Finding(
    code="wrong-result",
    severity="error",
    evidence="observed",
    stage="compare",
    node=NodeRef(
        name="",
        op_type="Gelu",
        domain="com.microsoft",
        index=1,
        parents=(NodeRef(name="loop", op_type="Loop", index=9),),
    ),
    headline="gives wrong numbers",
    message="No rule knows this fault.",
    cause="migraphx",
    advice="Report it, with the file that\n    `rocmfix bundle` writes.",
    inputs=(tensor("特征", "float32", 1, 8, producer="model input"), TensorInfo(name=""), TensorInfo(name="bias")),
    difference=Difference(
        tensor="h",
        kind="values",
        summary="3 of 8 values differ",
        max_abs=float("inf"),
        examples=(
            ValuePair(index=(0, 1), got=float("nan"), expected=0.25),
            ValuePair(index=(0, 2), got=16777216.0, expected=16777217.0),
            ValuePair(index=(0, 7), got=1.0000001, expected=1.0000002),
        ),
    ),
)
PREDICTED = Finding(
    code="open-batch",
    severity="warning",
    evidence="predicted",
    stage="validate",
    node=None,
    headline="The batch dimension is open",
    message="MIGraphX sets it to 1.",
    cause="sizes",
)
FAILED = Report(
    command="check",
    verdict="fail",
    exit_status=1,
    model=MODEL,
    summary="9 errors.",
    migraphx=REF,
    stages=(
        Stage(name="validate", status="passed", seconds=0.004),
        Stage(name="parse", status="failed", seconds=0.01),
        Stage(name="compile", status="skipped", reason="parse failed"),
    ),
    findings=(PREDICTED, *MISHES, WRONG, CONCAT),
    coverage=Coverage(nodes=40, covered=39, cut_down=2),
    next_steps=(NextStep(reason="Repair them.", command="rocmfix fix model.onnx --shape x=1,640,84 -o out.onnx"),),
)
MISH_CHANGE = Change(
    node=None,
    rule="unknown-operator",
    description="expand its function body",
    exactness="exact",
    max_abs_difference=1e-7,
    nodes_added=2,
    constant_bytes_added=400,
    arithmetic_ratio=1.5,
)
FIXED = Report(
    command="fix",
    verdict="pass",
    exit_status=0,
    model=MODEL,
    summary="Passed.",
    migraphx=MigraphxInfo(version=None, target="gpu", gpu_tested=True),
    stages=(Stage(name="compile", status="passed", seconds=1.5),),
    coverage=Coverage(nodes=31, covered=31, whole_model=True),
    result=replace(
        MODEL,
        nodes=31,
        bytes=2_400_000,
        inputs=(replace(X, shape=(1, 640, 84)),),
        outputs=(tensor("boxes", "float32", 1, 4),),
    ),
    max_abs_difference=2.4e-7,
    changes=(
        Change(node=None, rule="open-batch", description="set the sizes", exactness="exact", nodes_added=-23),
        *(replace(MISH_CHANGE, node=finding.node) for finding in MISHES),
        Change(node=CONCAT.node, rule=CONCAT.code, description="drop the empty input", exactness="approximate"),
    ),
    written=(
        WrittenFile(path="out.onnx", role="model"),
        WrittenFile(path="bug.zip", role="bundle", contents=("model.onnx", "README.md")),
    ),
    notes=("The sizes are guesses.",),
)
UNREADABLE = Report(
    command="check", verdict="unknown", exit_status=2, model=ModelInfo(path="a b.onnx"), error="a b.onnx is empty"
)
NO_MIGRAPHX = Report(command="check", verdict="unknown", exit_status=3, model=MODEL, summary="No verdict.")
ALL = [FAILED, FIXED, UNREADABLE, NO_MIGRAPHX]

_FIXED_VOCABULARY = {"verdict", "severity", "evidence", "status", "fix", "cause", "kind", "exactness", "role"}


def with_suffix(value, suffix):
    """The same result with `suffix` on every piece of free text."""
    if dataclasses.is_dataclass(value):
        names = {field.name for field in dataclasses.fields(value)} - _FIXED_VOCABULARY
        return replace(value, **{name: with_suffix(getattr(value, name), suffix) for name in names})
    if isinstance(value, dict):
        return {key + suffix: item + suffix for key, item in value.items()}
    if isinstance(value, tuple | list):
        return tuple(with_suffix(item, suffix) for item in value)
    return value + suffix if isinstance(value, str) and value else value
