"""Reads a crash log from another machine."""

import re
from dataclasses import dataclass

from rocmfix.crashlog import lines, program, recognize, switches
from rocmfix.crashlog.build import Build, read_build
from rocmfix.crashlog.check import FailedCheck, failed_check, fatal_signal
from rocmfix.crashlog.kinds.kind import Kind, LogStage
from rocmfix.crashlog.kinds.program import COMPILER_PASS, OPERATOR_CHECK
from rocmfix.crashlog.kinds.traces import UNKNOWN
from rocmfix.crashlog.operators import operators_of
from rocmfix.crashlog.program import Instruction, TracedNode
from rocmfix.crashlog.recognize import Sighting
from rocmfix.crashlog.switches import Switch
from rocmfix.errors import InputError
from rocmfix.findings import TensorInfo
from rocmfix.rules.registry import RULES
from rocmfix.runners.migraphx.outcome import Failure

_IS_RELATED = re.compile(
    r"(?i:migraphx|onnx|rocm|miopen|rocblas|hiprtc|amdgpu|\bhip\b)|\bgfx[0-9]|HSA_|\bhip[A-Z]|MGXKernel"
)
_NO_FAILURE = (
    "the log shows no MIGraphX failure; give all that the program printed, stderr too (add 2>&1), through its last "
    "line. If MIGraphX does not load at all, run `rocmfix doctor` on that machine"
)
_CONTROL = re.compile(r"[\x01-\x07\x0e-\x1a]")
_MOST_OTHERS = 3


@dataclass(frozen=True, kw_only=True)
class CrashLog:
    build: Build
    check: FailedCheck | None
    """None where the process died without a word."""
    operator: str | None = None
    """MIGraphX's own operator."""
    onnx_operators: tuple[str, ...] = ()
    """What the failing node may be, the likeliest first."""
    last_instruction: Instruction | None = None
    """The last that succeeded. The one that failed is never printed."""
    traced_node: TracedNode | None = None
    signal: str | None = None
    signal_meaning: str | None = None
    inputs: tuple[TensorInfo, ...] = ()
    model_path: str | None = None
    """As the driver printed it, on the other machine."""
    rule: str | None = None
    """The code of the first rule that knows these words."""
    kind: Kind = UNKNOWN
    quote: str | None = None
    """The line that matters."""
    other_lines: tuple[str, ...] = ()
    """Lines that show other failures. In a log that is not recognized, the most telling ones."""
    stage: LogStage | None = None
    compiler_pass: str | None = None
    arch: str | None = None
    switches: tuple[Switch, ...] = ()
    """Those that may avoid the failure."""
    probes: tuple[Switch, ...] = ()
    """Those that make the next log say more."""


def read_log(text: str) -> CrashLog:
    text = lines.unwrap(text)
    messages = lines.messages(text)
    instruction, traced = program.last_instruction(text), program.traced_node(text)
    is_migraphx = bool(instruction or traced) or "migraphx" in text.lower()
    is_related = is_migraphx or bool(_IS_RELATED.search(text))
    # Any program can crash or throw, so those words count only in a log of this field.
    seen = [each for each in recognize.sightings(messages) if is_related or _is_specific(each)]
    line, signal = seen[0].quote if seen else "", fatal_signal("\n".join(messages))
    own_check = failed_check(seen[0].line, is_migraphx) if seen else None
    check = own_check or failed_check(text, is_migraphx)
    if not seen and len(_CONTROL.findall(text)) > len(text) / 50:
        raise InputError("this is a binary file, not a log. A model goes after --model, or to `rocmfix check`")
    kind = seen[0].kind if seen else UNKNOWN
    telling = lines.most_telling(messages) if kind is UNKNOWN else ()
    if not (seen or check or (is_related and (telling or signal))):
        quoted = f". Its most telling lines: {' | '.join(telling)}" if telling else ""
        raise InputError(f"not recognized: {_NO_FAILURE}{quoted}")

    # A check on another line may be an earlier, harmless error. It says nothing about this failure.
    cause = own_check if seen else check
    rule = _rule(kind, cause.words if cause else line) if kind.shows_on else None
    stage = kind.stage or recognize.stage_at(text, seen[0].line if seen else text)
    if stage is None and check and instruction and instruction.operator != "@return":
        stage = "parse"  # only the parser prints a program that has no end
    if kind is OPERATOR_CHECK or (kind is UNKNOWN and rule):
        kind = COMPILER_PASS if stage == "compile" else OPERATOR_CHECK
        rule = _rule(kind, cause.words if cause else line)
    operator, onnx_operators = operators_of(cause.file, cause.message) if cause else (None, ())
    build, failed_pass = read_build(text), recognize.compiler_pass(line)
    reading = re.search(r"Reading: (\S{1,500}\.onnx)\b", text, re.IGNORECASE)
    said = own_check.message if own_check else line
    others = telling or [each.quote for each in seen[1:] if _is_specific(each) and said not in each.line][:_MOST_OTHERS]
    return CrashLog(
        build=build,
        check=check,
        operator=operator,
        onnx_operators=onnx_operators,
        last_instruction=instruction,
        traced_node=traced,
        signal=signal,
        signal_meaning=Failure("", "crash", "", signal).signal_meaning,
        inputs=program.input_shapes(text),
        model_path=reading[1] if reading else None,
        rule=rule,
        kind=kind,
        quote=line or None,
        other_lines=tuple(each for each in others if not (line and each[:200] == line[:200])),
        stage=stage,
        compiler_pass=failed_pass,
        arch=recognize.architecture(line, messages),
        switches=tuple(switches.switch(each, build.rocm) for each in _settings(kind, seen, failed_pass)),
        probes=tuple(switches.switch(each, build.rocm) for each in kind.probes),
    )


def _is_specific(sighting: Sighting) -> bool:
    return not sighting.kind.is_weak and sighting.kind is not UNKNOWN


def _rule(kind: Kind, words: str) -> str | None:
    patterns = [*((rule.code, rule.log_pattern) for rule in RULES), *kind.rules.items()]
    return next((code for code, pattern in patterns if pattern and re.search(pattern, words)), None)


def _settings(kind: Kind, seen: list[Sighting], failed_pass: str | None) -> list[str]:
    if kind is COMPILER_PASS:
        return switches.for_pass(failed_pass) if failed_pass else []
    words = " ".join(each.quote for each in seen).lower()
    fitting = [setting for setting, word in kind.switches.items() if word in words]
    return list(kind.switches) if kind.stage == "compile" and not fitting else fitting
