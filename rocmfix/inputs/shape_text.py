"""Shapes and dimensions as people write them: on the command line, in other tools' spellings, and in files."""

import json
import os
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rocmfix.errors import InputError
from rocmfix.files import decode_text, read_bytes
from rocmfix.inputs.phrases import some_of
from rocmfix.inputs.ranges import Extent, span

Listed = tuple[Extent, ...]
Table = dict[str, Listed]

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

FORMAT_VERSION = 1

# One character for one, so that a name can be cut from the text as it was written.
_HALF_WIDTH = str.maketrans(
    "，、：＝；［］【】（）＠×＊－−＋．。“”‘’０１２３４５６７８９",
    ",,:=;[][]()@x*--+..\"\"''0123456789",
)
_NUMBERS = r"([-+]?[0-9]{1,18})(?:\s*\.{2,3}\s*([-+]?[0-9]{1,18})(?::([-+]?[0-9]{1,18}))?)?"
_SIZE = re.compile(_NUMBERS + r"(?=$|[\s,;\])}*]|[xX]\s*[-+]?[0-9])(?!\s*[:=])")
_SHAPE_JOINT = re.compile(r"\s*[,xX*]\s*|\s+")
_LIST_JOINT = re.compile(r"\s*,\s*|\s+")
_OPENING = re.compile(r"(?:torch\.Size)?(?:[\[({]\s*){1,2}")
_CLOSING = re.compile(r"\s*(?:,\s*)?((?:[\])}]\s*?){1,2})(?=$|[\s,;])")
_BETWEEN = re.compile(r"\s*(?:[,;]\s*)?")
_ASSIGN = re.compile(r"\s*[:=]\s*")
_SPACE = re.compile(r"\s*")
_DRIVER_NAME = re.compile(r"@([^\s=]+)(?:\s+|$)")
_NOTHING = re.compile(r"(?:scalar\s*)?(?=$|[,;@])")
_SHAPE_FORM = "write NAME=1,3,640,640, with a whole number for every axis"
_DIM_FORM = "write NAME=N, such as batch=1, batch=1,4,8 for several sizes, or h=32..640 or h=32..640:32 for a range"


def half_width(text: str) -> str:
    """Full-width punctuation and digits, as a Chinese keyboard types them, in ASCII. The length is unchanged."""
    return text.translate(_HALF_WIDTH)


def list_inputs(inputs: Sequence[str]) -> str:
    """The model's inputs, for a message."""
    if not inputs:
        return "the model has no inputs"
    subject = "input is" if len(inputs) == 1 else "inputs are"
    return f"the model's {subject} {some_of(map(repr, inputs), 20)}"


def excerpt(text: str) -> str:
    return repr(text if len(text) <= 80 else f"{text[:77]}...")


def parse_shapes(texts: Sequence[str], inputs: Sequence[str]) -> Table:
    """Every `--shape`. Unknown names, and sizes of 0 or less, come back as written."""
    shapes: Table = {}
    for written in texts:
        text = _trimmed(written, inputs)
        scanner = _Scanner(text, inputs, _SHAPE_JOINT, f"--shape {excerpt(text)}", _SHAPE_FORM)
        if text in inputs and scanner.bare() is None:
            raise scanner.error("it names an input but gives no sizes")
        sizes = scanner.bare()
        entries = scanner.entries() if sizes is None else [(_only_input(inputs, scanner.subject), sizes)]
        for name, sizes in entries:
            _record(shapes, name, sizes, "--shape")
    return shapes


def parse_dims(texts: Sequence[str], names: Sequence[str] = ()) -> Table:
    """Every `--dim`: each name with its sizes, of which there are several in `batch=1,4,8`."""
    dims: Table = {}
    for text in texts:
        scanner = _Scanner(_trimmed(text, names), names, _LIST_JOINT, f"--dim {excerpt(text)}", _DIM_FORM)
        if scanner.bare() is not None:
            raise scanner.error("it names no dimension")
        for name, sizes in scanner.entries():
            if not sizes:
                raise scanner.error(f"{excerpt(name)} has no size")
            _record(dims, name, tuple(dict.fromkeys(sizes)), "--dim")
    return dims


def _trimmed(text: str, names: Sequence[str]) -> str:
    """A name may itself begin with a space."""
    return text.rstrip() if any(text.startswith(f"{name}=") for name in names) else text.strip()


def read_shapes_file(path: str | os.PathLike[str], inputs: Sequence[str]) -> tuple[Table, Table]:
    """The shapes and the dimensions in a JSON or TOML file."""
    path = Path(path)
    try:
        shapes, dims = _tables(path, inputs)
    except RecursionError:
        raise InputError(f"{path} is nested too deeply to be a shapes file") from None
    if not shapes and not dims:
        raise InputError(f'{path} gives no sizes; write {{"NAME": [1, 3, 640, 640]}}')
    return shapes, dims


class _Scanner:
    """Reads `NAME=SIZES` entries from left to right. Real input names come first, as they may hold any separator."""

    def __init__(self, written: str, names: Sequence[str], joint: re.Pattern[str], subject: str, form: str) -> None:
        self.written, self.text = written, half_width(written)
        self.joint, self.subject, self.form = joint, subject, form
        self.spellings = [
            (half_width(pattern.format(name)), name)
            for name in sorted(names, key=len, reverse=True)
            for pattern in ("{}", "'{}'", '"{}"', "@{}")
        ]

    def error(self, cause: str) -> InputError:
        return InputError(f"{self.subject}: {cause}; {self.form}")

    def bare(self) -> Listed | None:
        """The sizes, if the text holds nothing else."""
        found = self._sizes(0) if self.text else None
        return found[0] if found and _skip(_BETWEEN, self.text, found[1]) == len(self.text) else None

    def entries(self) -> Iterator[tuple[str, Listed]]:
        if not self.text:
            raise self.error("it is empty")
        at = 0
        while at < len(self.text):
            for name, start in self._names(at):
                if found := self._sizes(start):
                    yield name, found[0]
                    at = _skip(_BETWEEN, self.text, found[1])
                    break
            else:
                raise self.error(self._complaint(at))

    def _known_names(self, at: int) -> Iterator[tuple[str, int]]:
        for spelling, name in self.spellings:
            if self.text.startswith(spelling, at):
                end = at + len(spelling)
                if assign := _ASSIGN.match(self.text, end):
                    yield name, assign.end()
                elif spelling.startswith("@") and not self.text[end : end + 1].strip():
                    yield name, _skip(_SPACE, self.text, end)

    def _names(self, at: int) -> Iterator[tuple[str, int]]:
        """Each way to read a name here, the likeliest first, with where its sizes start."""
        yield from self._known_names(at)
        if driver := _DRIVER_NAME.match(self.text, at):
            yield self.written[at + 1 : driver.end(1)], driver.end()
        depth = 0
        for end in range(at, min(len(self.text), at + 1024)):
            character = self.text[end]
            depth += (character == "(") - (character == ")")
            if character in ",;" and depth <= 0:
                return
            if character in ":=" and (name := self.written[at:end].strip().strip("'\"“”‘’")):
                yield name, _skip(_SPACE, self.text, end + 1)
                if character == "=":
                    return

    def _sizes(self, at: int) -> tuple[Listed, int] | None:
        opening = _OPENING.match(self.text, at)
        sizes, end = self._numbers(opening.end() if opening else at)
        if opening:
            closing = _CLOSING.match(self.text, end)
            return (sizes, closing.end()) if closing else None
        if sizes:
            return (sizes, end) if end == len(self.text) or _skip(_BETWEEN, self.text, end) > end else None
        if nothing := _NOTHING.match(self.text, at):
            return (), nothing.end()
        return ((), at) if self.text[at - 1 : at].isspace() and any(self._known_names(at)) else None

    def _numbers(self, at: int) -> tuple[Listed, int]:
        sizes, end = [], at
        while (size := _SIZE.match(self.text, at)) and not any(self._known_names(at)):
            sizes.append(_size(size))
            end = size.end()
            if not (joint := self.joint.match(self.text, end)):
                break
            at = joint.end()
        return tuple(sizes), end

    def _complaint(self, at: int) -> str:
        if self.text.count("[") + self.text.count("(") > self.text.count("]") + self.text.count(")"):
            return "a bracket is not closed (a shape with spaces needs quotes)"
        start = next((start for _, start in self._names(at)), None)
        for word in re.findall(r"[^\s,;\[\](){}]+", self.text[at if start is None else start :]):
            if not re.fullmatch(_NUMBERS, word):
                too_large = word.isascii() and word.isdigit()
                return f"{excerpt(word)} is {'too large' if too_large else 'not a size'}"
        return "a size or a name is missing"


def _size(match: re.Match[str]) -> Extent:
    return int(match[1]) if match[2] is None else span(int(match[1]), int(match[2]), int(match[3] or 1))


def _skip(pattern: re.Pattern[str], text: str, at: int) -> int:
    match = pattern.match(text, at)
    return match.end() if match else at


def _only_input(inputs: Sequence[str], subject: str) -> str:
    if len(inputs) != 1:
        raise InputError(f"{subject} names no input, and {list_inputs(inputs)}; write NAME=SIZES for each")
    return inputs[0]


def _record(table: Table, name: str, sizes: Listed, source: str) -> None:
    if table.setdefault(name, sizes) != sizes:
        raise InputError(f"{source} gives {name!r} twice, as {list(table[name])} and as {list(sizes)}; keep one")


class _JsonObject(dict[str, Any]):
    """Its items are as written, so that a repeated key is seen."""

    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        self._pairs = pairs

    def items(self) -> Any:
        return self._pairs


def _leaves(table: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """TOML reads the unquoted key `input.1` as a table in a table."""
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _leaves(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _document(path: Path) -> dict[str, Any]:
    text = decode_text(read_bytes(path)).replace("\r\n", "\n").replace("\r", "\n")
    is_json = text.lstrip().startswith("{") or path.suffix.lower() == ".json"
    if not text.strip():
        return {}
    try:
        document = json.loads(text, object_pairs_hook=_JsonObject) if is_json else tomllib.loads(text)
    except ValueError as error:
        example = '{"x": [1, 3, 640, 640]}' if is_json else "x = [1, 3, 640, 640]"
        raise InputError(f"{path} is not valid {'JSON' if is_json else 'TOML'}: {error}; write {example}") from None
    if not isinstance(document, dict):
        raise InputError(f'{path} must be a table of names and sizes, such as {{"x": [1, 3, 640, 640]}}')
    return document


def _tables(path: Path, inputs: Sequence[str]) -> tuple[Table, Table]:
    shapes: Table = {}
    dims: Table = {}
    for key, value in _document(path).items():
        if key == "format_version" and key not in inputs:
            if isinstance(value, bool) or value not in (FORMAT_VERSION, str(FORMAT_VERSION)):
                raise InputError(f"{path}: format_version must be {FORMAT_VERSION}; for a later one, upgrade rocmfix")
        elif key == "dims" and isinstance(value, dict):
            for name, item in _leaves(value):
                _record(dims, name, read_dim(item, f"{path}: the dimension {excerpt(name)}"), str(path))
        else:
            table = value if key == "shapes" and isinstance(value, dict) else {key: value}
            for name, item in _leaves(table):
                if type(item) is int and name not in inputs:
                    raise InputError(
                        f'{path}: {excerpt(name)} is not an input ({list_inputs(inputs)}); a dimension goes in "dims"'
                    )
                _record(shapes, name, read_shape(item, f"{path}: {excerpt(name)}"), str(path))
    return shapes, dims


def read_shape(value: Any, subject: str) -> Listed:
    """From a shapes file, or from a mapping that the API was given."""
    return _read_sizes(value, _SHAPE_JOINT, subject)


def read_dim(value: Any, subject: str) -> Listed:
    if not (sizes := _read_sizes(value, _LIST_JOINT, subject)):
        raise InputError(f"{subject} has no size; give it a whole number")
    return tuple(dict.fromkeys(sizes))


def _read_sizes(value: Any, joint: re.Pattern[str], subject: str) -> Listed:
    if isinstance(value, str):
        sizes = _Scanner(value.strip(), (), joint, subject, _SHAPE_FORM).bare()
        if sizes is None:
            raise InputError(f"{subject} is {excerpt(value)}; write whole numbers, such as [1, 3, 640, 640]")
        return sizes
    value = value.tolist() if isinstance(value, np.ndarray) else value
    return tuple(_read_size(item, subject) for item in (value if isinstance(value, list | tuple) else [value]))


def _read_size(item: Any, subject: str) -> Extent:
    if isinstance(item, str) and (match := _SIZE.fullmatch(half_width(item).strip())):
        return _size(match)
    if isinstance(item, range) and item:
        return span(item[0], item[-1], item.step)
    if (type(item) in (int, float) or isinstance(item, np.integer)) and abs(item) < 1 << 63 and item == int(item):
        return int(item)
    shown = "a list or a table" if isinstance(item, list | dict) else json.dumps(item, default=str)[:80]
    raise InputError(f"{subject} holds {shown}, which is not a size; write a whole number for every axis")
