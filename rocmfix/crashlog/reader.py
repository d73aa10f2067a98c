"""Reads a crash log from another machine.

Nothing relies on line ends, which a paste may lose. Every repeat in a pattern is bounded, to keep the time linear.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from rocmfix.crashlog import program
from rocmfix.crashlog.build import Build, read_build
from rocmfix.crashlog.operators import operators_of
from rocmfix.crashlog.program import Instruction, TracedNode
from rocmfix.errors import InputError
from rocmfix.findings import TensorInfo
from rocmfix.rules.registry import RULES
from rocmfix.targets.migraphx.outcome import Failure

_LONGEST_MESSAGE = 1000
_COLOUR = re.compile(r"\x1b\[[0-9;]{0,20}[A-Za-z]")
_LOCATION = re.compile(r"\.[ch]pp:([0-9]{1,7}):\s")
_FUNCTION = re.compile(r"\s*(operator\(\)|[a-z_][a-z0-9_]*):\s+")
_ASSERTION = re.compile(r"Assertion [`'].*?' failed")
_SIGNALS = {
    "SIGSEGV": r"Segmentation fault|segmentation fault|段错误|signal 11\b|(?:code|status):? (?:139|-11)\b",
    "SIGILL": r"Illegal instruction|illegal hardware instruction|非法指令|signal 4\b|(?:code|status):? 132\b",
    "SIGFPE": r"Floating point exception|floating point exception|浮点数例外|signal 8\b|(?:code|status):? 136\b",
    "SIGBUS": r"Bus error|总线错误|signal 7\b",
    "SIGABRT": r"Aborted|terminate called|已放弃|已中止|signal 6\b|(?:code|status):? (?:134|-6)\b",
    "SIGKILL": r"\bKilled\b|已杀死|signal 9\b|(?:code|status):? 137\b",
}
_MESSAGE_END = re.compile(
    r"(?<!:)\n|Traceback \(|During handling|@[0-9]+ = |Dump: |Error \w+: |\w+: Error: |MIGraphX Error: |"
    r"[0-9]{4}-[0-9]{2}-[0-9]{2}[ T]|\[[EWI]:onnxruntime|\[[0-9]+\] +[0-9]+ |\(core dumped|\S+: line [0-9]+: |"
    + "|".join(_SIGNALS.values())
)
# Failures with no source location, the most telling first. Each match ends where its message starts.
_UNLOCATED = (
    r"MIGraphX Error: |migraphx_\w{1,60}: Error: ",
    r"what\(\):\s{1,4}",
    r"(?=Memory access fault by GPU|double free or corruption|corrupted (?:size|double-linked)|(?:free|malloc)\(\): )",
    r"(?=Failed to call function)",
    r"migraphx\.parse_onnx.{0,600}?\b(?:Runtime|Index|Memory|Value)Error: ",
)
_NO_FAILURE = (
    "the log shows no MIGraphX failure; give all that the program printed, stderr too (add 2>&1), through its last "
    "line. If MIGraphX does not load at all, run `rocmfix doctor` on that machine"
)


@dataclass(frozen=True, kw_only=True)
class FailedCheck:
    message: str
    file: str | None = None
    line: int | None = None
    function: str | None = None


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


def read_log(text: str) -> CrashLog:
    text = _COLOUR.sub("", text).replace("\r\n", "\n").replace("\r", "\n").replace("\xa0", " ").strip()
    if "\n" not in text:
        # Copied out of a JSON log or a Python repr.
        text = text.replace("\\n", "\n").replace("\\t", "\t")
    instruction, traced = program.last_instruction(text), program.traced_node(text)
    is_migraphx = bool(instruction or traced) or "migraphx" in text.lower()
    check = _located_check(text, is_migraphx) or (_unlocated_check(text) if is_migraphx else None)
    signal = next((name for name, words in _SIGNALS.items() if re.search(f"{name}|{words}", text)), None)
    if not check and not (signal and is_migraphx):
        raise InputError(_NO_FAILURE)
    operator, onnx_operators = operators_of(check.file, check.message) if check else (None, ())
    reading = re.search(r"Reading: (\S{1,500}\.onnx)\b", text, re.IGNORECASE)
    return CrashLog(
        build=read_build(text),
        check=check,
        operator=operator,
        onnx_operators=onnx_operators,
        last_instruction=instruction,
        traced_node=traced,
        signal=signal,
        signal_meaning=Failure("", "crash", "", signal).signal_meaning,
        inputs=program.input_shapes(text),
        model_path=reading[1] if reading else None,
        rule=_rule(check) if check else None,
    )


def _located_check(text: str, is_migraphx: bool) -> FailedCheck | None:
    """The check that ended the process, else the first of MIGraphX's own: later ones tend to follow from it."""
    best = max(_locations(text, is_migraphx), key=lambda found: found[0], default=None)
    if best is None:
        return None
    _, file, location = best
    message, function = _message(text, location.end()), None
    if assertion := _ASSERTION.search(message):
        named = re.search(r"(\w+)\(", message[: assertion.start()])
        message, function = assertion[0], named[1] if named else None
    elif named := _FUNCTION.match(message):
        message, function = message[named.end() :], named[1]
    return FailedCheck(message=message, file=file, line=int(location[1]), function=function)


def _locations(text: str, is_migraphx: bool) -> Iterator[tuple[tuple[bool, bool], str, re.Match[str]]]:
    """Each `file:line:` that may be MIGraphX's, with whether it was fatal and whether it surely is."""
    for location in _LOCATION.finditer(text):
        before = text[max(0, location.start() - 400) : location.start() + len(".cpp")]
        file = re.split(r"['\"(\[]", before.rsplit(None, 1)[-1])[-1]
        lead, after = before[: -len(file)].rstrip(), text[location.end() : location.end() + 300]
        is_own = "migraphx" in file.lower() or "src/onnx/" in file or "migraphx::" in after.partition("Assertion")[0]
        is_fatal = lead.endswith("what():") or ("Assertion" in after.partition("\n")[0] and "migraphx::" in after)
        if is_own or (is_migraphx and (is_fatal or lead.endswith("Error:"))):
            yield (is_fatal, is_own or "migraphx" in lead[-60:].lower()), file, location


def _unlocated_check(text: str) -> FailedCheck | None:
    for pattern in _UNLOCATED:
        if (match := re.search(pattern, text, re.DOTALL)) and (message := _message(text, match.end())):
            return FailedCheck(message=message)
    return None


def _message(text: str, start: int) -> str:
    window = text[start : start + _LONGEST_MESSAGE].lstrip()
    end = _MESSAGE_END.search(window)
    return " ".join(window[: end.start() if end else None].split())


def _rule(check: FailedCheck) -> str | None:
    words = ": ".join(filter(None, [check.file and f"{check.file}:{check.line}", check.function, check.message]))
    return next((rule.code for rule in RULES if rule.log_pattern and re.search(rule.log_pattern, words)), None)
