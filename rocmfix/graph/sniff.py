"""Recognises the files that get mistaken for ONNX models."""

import re
from pathlib import Path

_PYTORCH = "a PyTorch checkpoint. Export it with torch.onnx.export(model, example_inputs, 'model.onnx')"
_TEXT = rb"(?i)[\xef\xbb\xbf \t\r\n]*"
_OPENINGS = {
    rb"\Z": "an empty file. Download or export it again",
    _TEXT + rb"version https://git-lfs": "a Git LFS pointer. Run `git lfs pull` to get the model itself",
    _TEXT + rb"<(!doctype|html|head|\?xml)":
        "an HTML page. Download the file itself (on Hugging Face, use /resolve/ in the link, not /blob/)",
    rb"PK\x03\x04.*(data\.pkl|/code/|/version|/data/)": _PYTORCH,
    rb"PK\x03\x04": "a zip archive (a PyTorch or Keras checkpoint?). Unpack it, or export the model to ONNX",
    rb'\x80[\x02-\x05](?!.{6}\{")': _PYTORCH,
    rb".{4}TFL3": "a TFLite model. Convert it with `python -m tf2onnx.convert --tflite MODEL --output model.onnx`",
    rb".{4}ORTM": "in ONNX Runtime's own .ort format. Use the .onnx file that it was made from",
    rb".{5}\0\0\0\{": "a safetensors file: weights with no graph. Export the model with `optimum-cli export onnx`",
    rb"GGUF": "a GGUF model. Export the original model with `optimum-cli export onnx`",
    rb"\x89HDF": "a Keras (HDF5) model. Convert it with `python -m tf2onnx.convert --keras MODEL --output model.onnx`",
    rb"\x1f\x8b|\xfd7zXZ|7z\xbc\xaf": "a compressed archive. Unpack it first",
}  # fmt: skip


def what_it_is(path: Path, head: bytes) -> str | None:
    """What a file with these first bytes is and how to get ONNX, or None if it may be ONNX."""
    for opening, what in _OPENINGS.items():
        if re.match(opening, head, re.DOTALL):
            return what
    if head[0] != 0x08 and (path.suffix.lower() == ".mxr" or b"migraphx_version" in head):
        return "a program that MIGraphX compiled (.mxr). Use the .onnx file that it was compiled from"
    return None
