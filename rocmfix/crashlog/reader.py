"""Reads a crash log from another machine."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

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
    if not seen and len(_CONTROL.findall(text)) > len(text) / 50:
        raise InputError("this is a binary file, not a log. A model goes after --model, or to `rocmfix check`")
    signal = fatal_signal("\n".join(messages))
    log = CrashLog(
        build=read_build(text),
        check=failed_check(text, is_migraphx),
        last_instruction=instruction,
        traced_node=traced,
        signal=signal,
        signal_meaning=Failure("", "crash", "", signal).signal_meaning,
        inputs=program.input_shapes(text),
        model_path=_model_path(text),
    )
    log = _as_sighted(log, seen, text, is_migraphx) if seen else _explained(log, log.check, text, text)
    if not seen or seen[0].kind is UNKNOWN:
        log = _with_telling_lines(log, messages, is_related)
    return _with_switches(replace(log, arch=recognize.architecture(log.quote or "", messages)), seen)


def _as_sighted(log: CrashLog, seen: list[Sighting], text: str, is_migraphx: bool) -> CrashLog:
    """A check on another line than the first sighting's may be an earlier, harmless error, and explains nothing."""
    first, own_check = seen[0], failed_check(seen[0].line, is_migraphx)
    said = own_check.message if own_check else first.quote
    others = [each.quote for each in seen[1:] if _is_specific(each) and said not in each.line]
    log = replace(log, kind=first.kind, quote=first.quote, check=own_check or log.check)
    log = replace(log, compiler_pass=recognize.compiler_pass(first.quote))
    return _explained(_quoting(log, others[:_MOST_OTHERS]), own_check, text, first.line)


def _explained(log: CrashLog, cause: FailedCheck | None, text: str, up_to: str) -> CrashLog:
    """With the stage at the line `up_to`, the rule and the operator."""
    kind, words = log.kind, cause.words if cause else log.quote or ""
    stage = kind.stage or recognize.stage_at(text, up_to)
    if stage is None and log.check and log.last_instruction and log.last_instruction.operator != "@return":
        stage = "parse"  # only the parser prints a program that has no end
    rule = _rule(kind, words) if kind.shows_on else None
    if kind is OPERATOR_CHECK or (kind is UNKNOWN and rule):
        kind = COMPILER_PASS if stage == "compile" else OPERATOR_CHECK
        rule = _rule(kind, words)
    operator, onnx_operators = operators_of(cause.file, cause.message) if cause else (None, ())
    return replace(log, kind=kind, rule=rule, stage=stage, operator=operator, onnx_operators=onnx_operators)


def _with_telling_lines(log: CrashLog, messages: list[str], is_related: bool) -> CrashLog:
    telling = lines.most_telling(messages)
    if not (log.quote or log.check or (is_related and (telling or log.signal))):
        quoted = f". Its most telling lines: {' | '.join(telling)}" if telling else ""
        raise InputError(f"not recognized: {_NO_FAILURE}{quoted}")
    return _quoting(log, telling) if telling else log


def _quoting(log: CrashLog, others: Sequence[str]) -> CrashLog:
    return replace(log, other_lines=tuple(each for each in others if each[:200] != (log.quote or "")[:200]))


def _with_switches(log: CrashLog, seen: list[Sighting]) -> CrashLog:
    avoiding = switches.offered(_settings(log.kind, seen, log.compiler_pass), log.build.rocm)
    return replace(log, switches=avoiding, probes=switches.offered(log.kind.probes, log.build.rocm))


def _model_path(text: str) -> str | None:
    reading = re.search(r"Reading: (\S{1,500}\.onnx)\b", text, re.IGNORECASE)
    return reading[1] if reading else None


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
