import re

from onnx import TensorProto

from rocmfix.rules import Rule, Symptom

_PATTERN = r"Prototensor data type (\d+) not supported"


def detect(symptom: Symptom) -> str | None:
    found = re.search(_PATTERN, symptom.said)
    if found is None:
        return None
    number = int(found[1])
    name = TensorProto.DataType.Name(number).lower() if number in TensorProto.DataType.values() else f"type {number}"
    return f"This MIGraphX cannot load tensors of {name}."


RULE = Rule(
    code="unsupported-element-type",
    title="MIGraphX cannot load this element type",
    what="Parsing stops with `Prototensor data type N not supported`, often before the first node is read.",
    why="""The parser has no mapping for strings, for float8 other than e4m3fnuz, or for 2-bit integers. One stored
        tensor of such a type is enough.""",
    releases="""ROCm 5.7 loads no float8, 4-bit or bfloat16 tensor. 6.4 loads float8e4m3fnuz, int4, uint4 and bfloat16;
        7.1 also float4e2m1.""",
    at_export="Store weights as float16 or int8, and keep strings outside the model.",
    with_rocmfix="""Where the narrow tensor is a constant, `fix` dequantizes it ahead of time, which makes the file
        larger. It cannot mend an input, an output or an activation of such a type.""",
    detect=detect,
    log_pattern=_PATTERN,
)
