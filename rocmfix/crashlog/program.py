"""What a log shows of the program: the instructions that MIGraphX printed, its inputs, and the parser's trace."""

import contextlib
import re
from dataclasses import dataclass

from rocmfix.errors import InputError
from rocmfix.findings import TensorInfo
from rocmfix.inputs.ranges import upper
from rocmfix.inputs.shape_text import parse_shapes

_INSTRUCTION = re.compile(r"@[0-9]{1,9} = (@?[\w:]{1,80})")
_SHAPE = r"\s?->\s(dynamic, )?(\w{1,20})_type,\s\{([0-9,\s]{0,200}\})?"
_RESULT = re.compile(_SHAPE)
_MODULE_OR_PARAMETER = re.compile(rf'module: "([^"\n]{{1,200}})"|@param:([^@\n]{{1,200}}?){_SHAPE}')
_DRIVER_SHAPES = re.compile(r"--input-dim((?: +@\S{1,200}(?: +[0-9]{1,18}\b){1,16}){1,200})")
_TRACED = re.compile(r"(?<![\w:])(?<!Unknown )operator: (\w{1,80})(?:[\t ]{1,8}(\S{1,300})(?=\n|$)|\t(\S{1,300}))?")
_DTYPES = {"half": "float16", "float": "float32", "double": "float64", "bf16": "bfloat16"}
_LONGEST_INSTRUCTION = 2000


@dataclass(frozen=True, kw_only=True)
class Instruction:
    text: str
    """As printed, without its result."""
    operator: str
    dtype: str | None = None
    shape: tuple[int, ...] | None = None


@dataclass(frozen=True, kw_only=True)
class TracedNode:
    op_type: str
    name: str | None
    """Printed from ROCm 7.0 on."""


def last_instruction(text: str) -> Instruction | None:
    last = max(_INSTRUCTION.finditer(text), key=lambda match: match.start(), default=None)
    if last is None:
        return None
    line = text[last.start() : last.start() + _LONGEST_INSTRUCTION]
    result = None if last[1] == "@return" else _RESULT.search(line)
    if result is None:
        return Instruction(text=last[0], operator=last[1])
    dtype, shape = _type(*result.groups())
    return Instruction(text=" ".join(line[: result.start()].split()), operator=last[1], dtype=dtype, shape=shape)


def input_shapes(text: str) -> tuple[TensorInfo, ...]:
    """From the main module's parameters, and from the driver's command line."""
    found: dict[str, TensorInfo] = {}
    if flag := _DRIVER_SHAPES.search(text):
        with contextlib.suppress(InputError):
            shapes = parse_shapes([flag[1]], ())
            found = {name: TensorInfo(name=name, shape=tuple(map(upper, shapes[name]))) for name in shapes}
    module = "main"
    for match in _MODULE_OR_PARAMETER.finditer(text):
        module, name = match[1] or module, match[2]
        # A compiled program has parameters of its own, for its outputs and its working memory.
        if name and module == "main" and "#output_" not in name and name != "scratch":
            dtype, shape = _type(*match.groups()[2:])
            found[name] = TensorInfo(name=name, dtype=dtype, shape=shape)
    return tuple(found.values())


def traced_node(text: str) -> TracedNode | None:
    """The last node that MIGRAPHX_TRACE_ONNX_PARSER announced."""
    traced = _TRACED.findall(text)
    return TracedNode(op_type=traced[-1][0], name=traced[-1][1] or traced[-1][2] or None) if traced else None


def _type(dynamic: str | None, name: str, sizes: str | None) -> tuple[str, tuple[int, ...] | None]:
    shape = None if dynamic or sizes is None else tuple(map(int, re.findall("[0-9]+", sizes)))
    return _DTYPES.get(name, name), shape
