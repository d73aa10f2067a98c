"""Sample inputs from files (`--inputs`) and from the command line (`--value`, `--pin`)."""

import itertools
import json
import math
import os
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rocmfix.errors import InputError
from rocmfix.files import read_bytes, reading
from rocmfix.graph import tensors
from rocmfix.graph.interval import Interval
from rocmfix.graph.tensors import Array, Feeds, Spec
from rocmfix.inputs import array_files, input_fit
from rocmfix.inputs.command_line import join
from rocmfix.inputs.phrases import some_of
from rocmfix.inputs.shape_text import excerpt, half_width, list_inputs

MOST_SAMPLES = 64

_FORMATS = "give .npz, .npy, .pb, raw .bin, or a test_data_set folder"
_RAW_SUFFIXES = (".bin", ".raw", ".dat")
_VALUE_FORM = "write a number, true or false, a list such as [1,2,3], or a .npy or .pb file"
_RANGE = re.compile(r"([-+\w.]*\w)\s*\.\.\s*([-+\w.]+)")


Spare = dict[str, list[str]]
"""The names of the arrays that match no input, by where they are."""
_Part = dict[str, tuple[Array, Path]]
"""Arrays that belong to one sample, each with its file."""


def read_inputs(
    sources: Sequence[str], specs: Mapping[str, Spec], notes: list[str] | None = None, valued: Collection[str] = ()
) -> Feeds:
    """As `read_several`, for a command that takes one sample."""
    first, *others = read_several(sources, specs, specs, notes, valued)
    if others:
        raise InputError(f"--inputs gives {len(others) + 1} samples, and this command takes only one")
    return first


def read_several(
    sources: Sequence[str],
    specs: Mapping[str, Spec],
    declared: Mapping[str, Spec],
    notes: list[str] | None,
    valued: Collection[str],
) -> list[Feeds]:
    """The samples in every `--inputs`. There is at least one, and some inputs may be left out of it.

    One sample has to fit `specs`, and each of several only what the model has `declared`.
    What was passed over is added to `notes`. The inputs in `valued` get their samples elsewhere.
    """
    spare: Spare = {}
    parts = (part for source in sources for part in _read_source(source, specs, spare))
    samples = _joined(list(itertools.islice(parts, MOST_SAMPLES * max(len(specs), 1) + 1)))
    if len(samples) > MOST_SAMPLES:
        raise InputError(f"--inputs gives more than {MOST_SAMPLES} samples, which is the limit; give fewer")
    wanted = specs if len(samples) == 1 else declared
    fitted = [
        {name: input_fit.fitted(array, name, wanted[name], str(origin)) for name, (array, origin) in each.items()}
        for each in samples
    ]
    in_every = [name for name in specs if all(name in each for each in samples)]
    pass_over(spare, list(specs), [*in_every, *valued], notes)
    return fitted


def _joined(parts: Sequence[_Part]) -> list[_Part]:
    """An input that is given again belongs to the next sample. What is given only once belongs to all."""
    counts = Counter(name for part in parts for name in part)
    common: _Part = {}
    samples: list[_Part] = []
    for part in parts:
        if all(counts[name] == 1 for name in part):
            common |= part
        elif lacking := next((each for each in samples if each.keys().isdisjoint(part)), None):
            lacking |= part
        else:
            samples.append(dict(part))
    return [common | each for each in samples] or [common]


def pass_over(spare: Spare, inputs: list[str], given: Collection[str], notes: list[str] | None) -> None:
    """Beside a missing input, a spare array is probably that input under a wrong name."""
    missing = [name for name in inputs if name not in given]
    for origin, names in spare.items():
        held, lacking = (some_of(map(excerpt, each), 5) for each in (names, missing))
        if names and missing:
            raise InputError(
                f"{origin} holds {held}, but {list_inputs(inputs)}, and nothing gives {lacking}; "
                "give each array its input's name, as in numpy.savez(file, NAME=array)"
            )
        if names and notes is not None:
            notes.append(f"Ignored {held} in {origin}: the model has no such input.")


def named_inputs(texts: Sequence[str], inputs: Iterable[str]) -> list[str]:
    """The input of each NAME=VALUE."""
    return [named[0] for text in texts if (named := _split(text.strip(), inputs))]


def places(texts: Sequence[str], inputs: Collection[str]) -> list[Path]:
    """The path in each PATH or NAME=PATH."""
    return [Path(os.path.expanduser((_split(text, inputs) or ("", text))[1])) for text in texts]


def parse_values(texts: Sequence[str], specs: Mapping[str, Spec]) -> Feeds:
    """Each NAME=VALUE. A single number comes back with rank 0, for the caller to broadcast."""
    feeds: Feeds = {}
    for text in texts:
        named = _split(text.strip(), specs)
        if named is None:
            raise _unknown_name(text, specs, "VALUE")
        name, value = named
        if name in feeds:
            raise InputError(f"the value of {name!r} is given twice; keep one")
        if value.lower().endswith((".npy", ".pb", ".npz", *_RAW_SUFFIXES)):
            feeds[name] = input_fit.fitted(_read_one(_path(value), name, specs[name]), name, specs[name], value)
        else:
            feeds[name] = _literal(value, name, specs[name])
    return feeds


def parse_value_ranges(texts: Sequence[str], specs: Mapping[str, Spec]) -> tuple[dict[str, Interval], list[str]]:
    """Each NAME=LO..HI, and the texts that are not of that form."""
    found, others = {}, []
    for text in texts:
        name, value = _split(text.strip(), specs) or ("", "")
        ends = _RANGE.fullmatch(half_width(value))
        if ends is None or specs[name].dtype.kind == "O":
            others.append(text)
            continue
        subject = f"the range {excerpt(value)} for {name!r}"
        low, high = (_number(end, specs[name].dtype, subject) for end in ends.groups())
        if name in found:
            raise InputError(f"the range of {name!r} is given twice; keep one")
        if not (math.isfinite(low) and math.isfinite(high) and low <= high):
            raise InputError(f"{subject} needs two finite ends, the smaller first, as in 0..255")
        if tensors.is_float(specs[name].dtype):
            # As the input holds them, so that a value written like an end lies inside.
            low, high = (float(_literal(end, name, specs[name])) for end in ends.groups())
        found[name] = Interval(low, high)
    return found, others


def _split(text: str, names: Iterable[str]) -> tuple[str, str] | None:
    """By the model's own names, longest first, since both a name and a path may hold the separator."""
    for name in sorted(names, key=len, reverse=True):
        if text.startswith(name) and half_width(rest := text[len(name) :].lstrip())[:1] in ("=", ":"):
            return name, rest[1:].strip()
    return None


def _unknown_name(text: str, specs: Mapping[str, Spec], what: str) -> InputError:
    name, separator, _ = half_width(text).partition("=")
    cause = f"there is no input {excerpt(name.strip())}" if separator else "it names no input"
    return InputError(f"{excerpt(text)}: {cause}; write NAME={what}, where {list_inputs(list(specs))}")


def _path(text: str) -> Path:
    # No shell expands the ~ in NAME=~/file for certain.
    path = Path(os.path.expanduser(text) if "\0" not in text else text)
    if not text or not os.path.exists(path):
        raise InputError(f"the sample {excerpt(text)} does not exist; check the path")
    return path


def _read_source(source: str, specs: Mapping[str, Spec], spare: Spare) -> Iterator[_Part]:
    if named := _split(source, specs):
        path = _path(named[1])
        yield {named[0]: (_read_one(path, named[0], specs[named[0]]), path)}
        return
    try:
        path = _path(source)
    except InputError:
        if "=" in half_width(source):
            raise _unknown_name(source, specs, "FILE") from None
        raise
    if path.is_dir():
        yield from _read_folder(path, list(specs), spare)
        return
    kind = _kind(path)
    if kind == ".npz":
        yield _read_archive(path, list(specs), spare)
    elif kind == ".pb" and (tensor := array_files.read_pb(path))[0] in specs:
        yield {tensor[0]: (tensor[1], path)}
    elif len(specs) == 1:
        ((name, spec),) = specs.items()
        yield {name: (_read_one(path, name, spec), path)}
    else:
        flag = join(["--inputs", f"NAME={path}"])
        raise InputError(f"{path} holds one tensor, and {list_inputs(list(specs))}; write {flag}")


def _kind(path: Path) -> str:
    """The format, by the file's first bytes where it has a signature, else by its suffix."""
    if not path.is_file():
        raise InputError(f"{path} is not a regular file; {_FORMATS}")
    with reading(path), path.open("rb") as stream:
        head = stream.read(64)
    suffix = path.suffix.lower()
    if head.startswith(b"version https://git-lfs"):
        raise InputError(f"{path} is a Git LFS pointer; run `git lfs pull`")
    if head.startswith(array_files.NPY_MAGIC):
        return ".npy"
    if suffix in _RAW_SUFFIXES:
        return ".bin"
    if head.startswith(b"PK\3\4"):
        return ".npz"
    if suffix in (".npy", ".npz", ".pb"):
        return suffix
    if suffix in (".jpg", ".jpeg", ".png", ".bmp", ".webp", ".wav", ".mp3", ".flac"):
        raise InputError(f"{path} is not a tensor; preprocess it as the model expects, and save that with numpy.save")
    raise InputError(f"{path} is in no format that rocmfix reads; {_FORMATS}")


def _read_one(path: Path, name: str, spec: Spec) -> Array:
    kind = _kind(path)
    if kind == ".npy":
        return array_files.read_npy(path)
    if kind == ".pb":
        return array_files.read_pb(path)[1]
    if kind == ".npz":
        held = array_files.npz_names(path)
        if name not in held and len(held) != 1:
            raise InputError(f"{path} has no array {name!r}; save it with numpy.savez(file, **{{{name!r}: array}})")
        chosen = name if name in held else held[0]
        return array_files.read_npz(path, [chosen])[chosen]
    size = path.stat().st_size
    shape = input_fit.raw_shape(size, name, spec, str(path))
    array_files.check_size(str(path), size)
    return np.frombuffer(read_bytes(path), spec.dtype).reshape(shape).copy()


def _read_archive(path: Path, inputs: list[str], spare: Spare) -> _Part:
    held = array_files.npz_names(path)
    if inputs and not held:
        raise InputError(f"{path} is empty, but {list_inputs(inputs)}; save it with numpy.savez(file, NAME=array)")
    unnamed = [name for name in held if re.fullmatch(r"arr_[0-9]+", name)]
    # With more unnamed arrays than inputs, nothing says which are the inputs.
    by_position = set(held).isdisjoint(inputs) and unnamed == [f"arr_{position}" for position in range(len(inputs))]
    taken = dict(zip(unnamed, inputs, strict=True)) if by_position else {name: name for name in inputs}
    spare[str(path)] = [name for name in held if name not in taken]
    return {taken[name]: (array, path) for name, array in array_files.read_npz(path, taken).items()}


def _read_folder(folder: Path, inputs: list[str], spare: Spare) -> Iterator[_Part]:
    """It is one test_data_set, or holds several, or holds .npz files."""
    with reading(folder):
        entries = sorted(each for each in folder.iterdir() if not each.name.startswith("."))
    matches = ((re.fullmatch(r"input_([0-9]+)\.pb", each.name, re.IGNORECASE), each) for each in entries)
    if files := sorted((int(match[1]), file) for match, file in matches if match):
        yield _read_set(files, inputs, spare)
    elif sets := [each for each in entries if each.name.startswith("test_data_set") and each.is_dir()]:
        yield from (part for each in sets for part in _read_folder(each, inputs, spare))
    elif archives := [each for each in entries if each.suffix.lower() == ".npz" and each.is_file()]:
        yield from (_read_archive(each, inputs, spare) for each in archives)
    else:
        raise InputError(f"{folder} holds no input_0.pb and no .npz file; give a folder of samples, or files")


def _read_set(files: Sequence[tuple[int, Path]], inputs: list[str], spare: Spare) -> _Part:
    part: _Part = {}
    for position, file in files:
        name, array = array_files.read_pb(file)
        if name not in inputs and position >= len(inputs):
            spare.setdefault(str(file.parent), []).append(file.name)
            continue
        name = name if name in inputs else inputs[position]
        if name in part:
            raise InputError(f"--inputs gives {name!r} twice, the second time in {file}; keep one")
        part[name] = array, file
    return part


def _literal(text: str, name: str, spec: Spec) -> Array:
    subject = f"the value {excerpt(text)} for {name!r}"
    if spec.dtype.kind == "O":
        return np.array(text, object)
    words = _words(text, subject)
    numbers = [_number(word, spec.dtype, subject) for word in words.reshape(-1)]
    with np.errstate(all="ignore"):
        array = np.array(numbers, spec.dtype).reshape(words.shape)
        if tensors.is_float(spec.dtype) and (np.isfinite(numbers) != np.isfinite(array.astype(float).ravel())).any():
            raise InputError(f"{subject} is outside the range of {spec.dtype}, which the input takes")
    if not array.ndim or spec.shape is None:
        return array
    if array.ndim == 1 and len(spec.shape) != 1:
        if input_fit.open_axes(spec) > 1:
            flag = join(["--shape", f"{name}=SIZES"])
            raise InputError(f"{subject} does not say how to fill {spec}; nest the list, or add {flag}")
        if (shape := input_fit.shape_holding(array.size, spec)) is None:
            raise InputError(f"{subject} has {array.size} numbers, which do not fill {spec}; give one, or all")
        return array.reshape(shape)
    input_fit.check_shape(array.shape, spec, subject)
    return array


def _words(text: str, subject: str) -> Array:
    """The numbers, still as text, nested as they were written."""
    bracketed = half_width(text).replace("(", "[").replace(")", "]")
    quoted = re.sub(r"[^\s,\[\]]+", lambda word: json.dumps(word[0]), bracketed)
    spaced = re.sub(r'(?<=["\]]) (?=["\[])', ",", " ".join(quoted.split()))
    try:
        parsed = json.loads("[" + re.sub(r", ?(?=\]|$)", "", spaced) + "]")
        words = np.array(parsed[0] if len(parsed) == 1 else parsed, str)
    except (ValueError, RecursionError):
        raise InputError(f"{subject} is not a well-formed list with rows of one length; {_VALUE_FORM}") from None
    if not parsed or words.ndim > 32:
        raise InputError(f"{subject} is {'nested too deeply' if parsed else 'empty'}; {_VALUE_FORM}")
    return words


def _number(word: str, dtype: np.dtype[Any], subject: str) -> int | float:
    word = str(word).lower()
    if dtype.kind == "b":
        if word not in ("true", "false", "0", "1"):
            raise InputError(f"{subject}: the input takes bool; write true or false")
        return word in ("true", "1")
    try:
        number = float(word)
    except ValueError:
        raise InputError(f"{subject}: {excerpt(word)} is not a number, and the input takes {dtype}") from None
    if "int" not in dtype.name:
        return number
    if not number.is_integer():
        raise InputError(f"{subject}: the input takes {dtype}; write a whole number")
    whole = int(word) if re.fullmatch(r"[-+]?[0-9_]{1,30}", word) else int(number)
    bits = int(dtype.name.rpartition("int")[2])
    low = 0 if dtype.name.startswith("u") else -(1 << bits - 1)
    if not low <= whole < low + (1 << bits):
        raise InputError(f"{subject}: the input takes {dtype}; write a number from {low} to {low + (1 << bits) - 1}")
    return whole
