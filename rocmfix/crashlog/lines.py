"""A log as the program printed it, without what terminals, containers and loggers added."""

import contextlib
import json
import re

# Also as a pager, a JSON string or a web form spells the escape character, or with that character lost.
_COLOUR = re.compile(
    r"(?:\x1b|\^\[|\\x1b|\\u001[bB]|[\\#]033|[␛�])\[[0-9;?]{0,20}[A-Za-z]"
    r"|\[[0-9]{1,2}(?:;[0-9]{1,3}){0,4}m(?!s?\])|\[m$",
    re.MULTILINE,
)
_CLOCK = r"[0-9]{2}:[0-9]{2}:[0-9]{2}(?:[.,][0-9]{1,9})?(?:Z|[+-][0-9]{2}:?[0-9]{2})?"
_PREFIXES = (
    r"[A-Za-z][\w.-]{0,80} {1,40}\|",  # Docker Compose
    rf"\[?(?:[0-9/-]{{8,10}}[ T])?{_CLOCK}\]?:?(?:\sstd(?:out|err)(?: [FP])?| -)?",  # a time, and the stream
    rf"[A-Z][a-z]{{2}} [ 0-9]{{2}} {_CLOCK} \S{{1,80}} \S{{1,80}}:",  # the system journal
    r"\[(?:pod/\S{1,200}|rank[0-9]{1,5})\]:?",
    r"\[[A-Z]{4,5}\] \[\S{1,300}:[0-9]{1,7}\]",  # MIGraphX's own logger
    r">",
)
_PREFIX = re.compile(rf"^(?:(?:{'|'.join(_PREFIXES)})(?:[ \t]|$)){{1,6}}", re.MULTILINE)
_JSON_FIELDS = ("log", "message", "MESSAGE", "msg")
_ESCAPES = {"n": "\n", "t": "\t", "r": "", "\\": "\\", '"': '"'}
# Where a new line began, in a paste that has lost its line ends.
_LOST_BREAK = re.compile(
    r" (?=@[0-9]{1,9} = |terminate called |Traceback \(|Dump: \"|Aborted\b|Segmentation fault|GPU core dump|"
    r"MIGraphX Error: |migraphx_\w{1,60}: Error: |RuntimeError: |Memory access fault|HW Exception|"
    r"[0-9]{4}-[0-9]{2}-[0-9]{2}[ T])"
)
# Loggers that wrap a message indent the rest of it past their own columns.
_WRAPPED = re.compile(r"\n {20,200}(?=[^\s^~])")
_UNFINISHED = re.compile(r"(rror:|Status Message:|what\(\):|pp:[0-9]{1,7}: \w{1,60}:) ?\n")
# Only a whole one: a crash can print its message into the middle of the dump's last line.
_INSTRUCTION = re.compile(r"(?:Run instruction: )?\S{0,200}(?:@[0-9]{1,9} = | = @param:).*(?:\}|target_id=[0-9])$")
_IS_TELLING = re.compile(
    r"(?i:error|exception|fatal|fail|abort|assert|fault\b|cannot|can't|could not|unable|invalid|denied|not supported"
    r"|unsupported|killed|core dump|timed out)|what\(\):|\[[EF]:|错误|失败|已放弃|已中止"
)
_WEIGHTS = (
    (re.compile(r"what\(\):|\w(?:Error|Exception): |\b(?:[Ee]rror|ERROR|FATAL|fatal)\b|\[[EF]:"), 2),
    (re.compile(r"(?i:migraphx)|\.[ch]pp:[0-9]"), 1),
    (re.compile(r"(?i:warn|\binfo\b)|\[[WIV]:|^File \"|^raise |^except |^terminate called|core dump"), -3),
)
_HAS_STATUS = re.compile(r"code|signal|status")
_NO_DIGITS = str.maketrans("", "", "0123456789")
_MOST_TELLING = 5
_QUOTE_REACH = 400


def unwrap(text: str) -> str:
    # On Windows, ONNX Runtime writes wide characters into a narrow stream.
    text = text.replace("\0", "").replace("\r\n", "\n").replace("\r", "\n").replace("\xa0", " ").strip()
    text = "\n".join(map(_from_json, text.split("\n")))
    if "\n" not in text and ("\\\\" in text or not re.search(r"\b[A-Za-z]:[\\/]|\\migraphx", text)):
        # Copied out of a string. In a Windows path, `\t` and `\n` are no escapes.
        text = re.sub(r'\\([ntr"\\])', lambda escape: _ESCAPES[escape[1]], text)
    return _PREFIX.sub("", _COLOUR.sub("", text)).strip()


def _from_json(line: str) -> str:
    if line.startswith('{"'):
        with contextlib.suppress(ValueError, RecursionError):
            record = json.loads(line)
            return next((record[key].rstrip() for key in _JSON_FIELDS if isinstance(record.get(key), str)), line)
    return line


def messages(text: str) -> list[str]:
    """Each message on one line, without the dump of the program. Of those that differ only in numbers, the first."""
    text = _WRAPPED.sub(" ", text) if "\n" in text else _LOST_BREAK.sub("\n", text)
    found: dict[str, str] = {}
    for line in _UNFINISHED.sub(r"\1 ", text).split("\n"):
        line = " ".join(line.split())
        if not _INSTRUCTION.match(line) or "rror" in line or "what():" in line:
            # Some numbers are exit statuses, and each of those means something else.
            found.setdefault(line if _HAS_STATUS.search(line) else line.translate(_NO_DIGITS), line)
    kept, last = list(filter(None, found.values())), " ".join(text.rpartition("\n")[2].split())
    # That the log ends there can matter, even where the line is a repeat.
    return kept if not last or last in kept[-1:] or _INSTRUCTION.match(last) else [*kept, last]


def most_telling(lines: list[str]) -> tuple[str, ...]:
    """The lines that look most like a failure, in the log's order."""
    scored = [
        (sum(weight for pattern, weight in _WEIGHTS if pattern.search(line)), index, match.start())
        for index, line in enumerate(lines)
        if (match := _IS_TELLING.search(line))
    ]
    best = sorted(scored, key=lambda each: -each[0])[:_MOST_TELLING]
    return tuple(dict.fromkeys(quote(lines[index], at) for _, index, at in sorted(best, key=lambda each: each[1])))


def quote(line: str, at: int) -> str:
    """The line from a little before one place in it. Its end stays, since a message comes after its long preamble."""
    rest = line if at <= _QUOTE_REACH else f"… {line[at - _QUOTE_REACH :]}"
    if len(rest) <= 4 * _QUOTE_REACH:
        return rest
    return f"{rest[: 2 * _QUOTE_REACH]} … {rest[-2 * _QUOTE_REACH :]}"
