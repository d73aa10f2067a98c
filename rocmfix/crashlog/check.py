"""The check that failed, and the signal that ended the process.

Nothing relies on line ends, which a paste may lose. Every repeat in a pattern is bounded, to keep the time linear.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

_LONGEST_MESSAGE = 1000
_LOCATION = re.compile(r"\.[ch]pp:([0-9]{1,7}):\s")
_OWN_FILE = re.compile(r"migraphx|src[/\\](?:onnx|targets)[/\\]", re.IGNORECASE)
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
    r"(?<!:)\n|Traceback \(|During handling|@[0-9]+ = |Dump: |Error \w+: |migraphx_\w+: Error: |"
    r"MIGraphX Error: |"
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


@dataclass(frozen=True, kw_only=True)
class FailedCheck:
    message: str
    file: str | None = None
    line: int | None = None
    function: str | None = None

    @property
    def words(self) -> str:
        return ": ".join(filter(None, [self.file and f"{self.file}:{self.line}", self.function, self.message]))


def failed_check(text: str, is_migraphx: bool) -> FailedCheck | None:
    return _located_check(text, is_migraphx) or (_unlocated_check(text) if is_migraphx else None)


def fatal_signal(text: str) -> str | None:
    return next((name for name, words in _SIGNALS.items() if re.search(f"{name}|{words}", text)), None)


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
        file = re.split(r"['\"(\[]|^0x[0-9a-f]*(?=/)", before.rsplit(None, 1)[-1])[-1]
        lead, after = before[: -len(file)].rstrip(), text[location.end() : location.end() + 300]
        is_own = bool(_OWN_FILE.search(file)) or "migraphx::" in after.partition("Assertion")[0]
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
