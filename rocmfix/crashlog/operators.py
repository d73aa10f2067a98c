"""From a failed check to the MIGraphX operator, and to the ONNX operators that are parsed into it."""

import re
from pathlib import PurePosixPath

import onnx

# Checks in these files start their message with the operator that they were made for.
_SHARED_CHECKS = ("check_shapes", "normalize_attributes", "checks", "tune_axis")
# Operators and parsers whose name is not simply that of one ONNX operator. Keys have no underscores.
_SOURCES = {
    "argop": "ArgMax ArgMin",
    "batchnorm": "BatchNormalization",
    "binaryop": "Add Sub Mul Div And Or Xor PRelu",
    "broadcast": "Conv BatchNormalization InstanceNormalization QuantizeLinear DequantizeLinear",
    "compareop": "Equal Greater Less",
    "conv": "Conv ConvInteger",
    "convert": "Cast CastLike",
    "convolution": "Conv",
    "convolutionbackwards": "ConvTranspose",
    "deconvolution": "ConvTranspose",
    "dimensionsof": "Shape",
    "dot": "MatMul Gemm Einsum",
    "fmod": "Mod",
    "gather": "Gather GatherElements Resize",
    "groupnorm": "GroupNormalization",
    "ifop": "If",
    "instancenorm": "InstanceNormalization",
    "layernorm": "LayerNormalization",
    "logicaland": "And",
    "logicalor": "Or",
    "logicalxor": "Xor",
    "multibroadcast": "Expand Add Sub Mul Div Where",
    "pooling": "MaxPool AveragePool LpPool GlobalAveragePool GlobalMaxPool",
    "prefixscan": "CumSum",
    "prefixscansum": "CumSum",
    "quantconvolution": "ConvInteger QLinearConv",
    "quantdot": "MatMulInteger QLinearMatMul",
    "reduceop": "ReduceSum ReduceMean ReduceMax ReduceMin ReduceProd",
    "reshape": "Reshape Flatten DepthToSpace SpaceToDepth",
    "resize": "Resize Upsample",
    "reverse": "Slice ReverseSequence",
    "scatter": "ScatterElements Scatter",
    "scatternone": "ScatterElements Scatter",
    "scatterop": "ScatterElements Scatter",
    "scatterndnone": "ScatterND",
    "scatterndop": "ScatterND",
    "slice": "Slice Split",
    "step": "Slice",
}


def operators_of(file: str | None, message: str) -> tuple[str | None, tuple[str, ...]]:
    """The MIGraphX operator, where the check belongs to one, and the ONNX operators, the likeliest first."""
    if unknown := re.search(r"Unknown operator: (\w+)", message):
        return None, (unknown[1],)
    path = PurePosixPath((file or "").replace("\\", "/"))
    labelled = re.match(r"(\w+(?:::\w+)?): ", message)
    label = labelled[1].lower() if labelled else ""
    if path.stem.startswith("parse_") or label.startswith("parse_") or path.stem == "checks":
        return None, _onnx_operators(label.removeprefix("parse_")) or _onnx_operators(path.stem.removeprefix("parse_"))
    if path.parent.name == "op":
        operator = label if _onnx_operators(label) and path.stem.endswith(("_op", "ary")) else path.stem
    elif label and (path.stem in _SHARED_CHECKS or file is None):
        operator = label
    else:
        return None, ()
    sources = _onnx_operators(operator.rpartition("::")[2])
    return (operator if file or sources else None), sources


def _onnx_operators(name: str) -> tuple[str, ...]:
    key = name.replace("_", "")
    if key in _SOURCES:
        return tuple(_SOURCES[key].split())
    return tuple({schema.name for schema in onnx.defs.get_all_schemas() if schema.name.lower() == key})
