"""The three forms in which ONNX writes a model as text."""

import re
import textwrap
from pathlib import Path

import onnx
from google.protobuf import json_format, text_format

from rocmfix.errors import InputError

_NAMES = {"onnxtxt": "ONNX text", "textproto": "ONNX in protobuf's text format", "json": "ONNX in JSON"}
_OPENINGS = {"onnxtxt": rb"<\s*ir_version\s*:", "textproto": rb"ir_version\s*:", "json": rb'\{\s*"ir_?[vV]ersion"'}
_ERRORS = (
    *(onnx.parser.ParseError, text_format.ParseError, json_format.ParseError),
    *(ValueError, TypeError, RuntimeError, IndexError),
)


def form_of(path: Path, head: bytes) -> str | None:
    """By how the file starts, else by its suffix. None for a binary file, whatever it is called."""
    if re.search(rb"[\x00-\x08]", head):
        return None
    start = head.lstrip(b"\xef\xbb\xbf \t\r\n")
    by_suffix = onnx.serialization.registry.get_format_from_file_extension(path.suffix.lower())
    by_start = next((form for form, opening in _OPENINGS.items() if re.match(opening, start)), None)
    return by_start or (by_suffix if by_suffix in _NAMES else None)


def parse(path: Path, data: bytes, form: str) -> onnx.ModelProto:
    try:
        text = data.decode("utf-8-sig")
        # onnx's loader warns that this form is experimental, and its parser does not.
        return onnx.parser.parse_model(text) if form == "onnxtxt" else onnx.load_model_from_string(text, form)
    except _ERRORS as error:
        # The error may quote a whole weight.
        raise InputError(f"{path} is not valid {_NAMES[form]}: {textwrap.shorten(str(error)[:2000], 400)}") from None
