"""Recognises the files that get mistaken for ONNX models."""

from pathlib import Path

_PYTORCH = "a PyTorch checkpoint. Export it with torch.onnx.export(model, example_inputs, 'model.onnx')"


def what_it_is(path: Path, head: bytes) -> str | None:
    """What a file with these first bytes is and how to get ONNX, or None if it may be ONNX."""
    text = head.lstrip(b"\xef\xbb\xbf \t\r\n").lower()
    if not head:
        return "an empty file. Download or export it again"
    if text.startswith(b"version https://git-lfs"):
        return "a Git LFS pointer. Run `git lfs pull` to get the model itself"
    if text.startswith((b"<!doctype", b"<html", b"<head", b"<?xml")):
        return "an HTML page. Download the file itself (on Hugging Face, use /resolve/ in the link, not /blob/)"
    if head.startswith(b"PK\x03\x04"):
        if any(mark in head for mark in (b"data.pkl", b"/code/", b"/version", b"/data/")):
            return _PYTORCH
        return "a zip archive (a PyTorch or Keras checkpoint?). Unpack it, or export the model to ONNX"
    if head[0] == 0x80 and head[1:2] in (b"\x02", b"\x03", b"\x04", b"\x05") and head[8:10] != b'{"':
        return _PYTORCH
    if head[4:8] == b"TFL3":
        return "a TFLite model. Convert it with `python -m tf2onnx.convert --tflite MODEL --output model.onnx`"
    if head[4:8] == b"ORTM":
        return "in ONNX Runtime's own .ort format. Use the .onnx file that it was made from"
    if head[8:9] == b"{" and head[5:8] == b"\0\0\0":
        return "a safetensors file: weights with no graph. Export the model with `optimum-cli export onnx`"
    if head.startswith(b"GGUF"):
        return "a GGUF model. Export the original model with `optimum-cli export onnx`"
    if head.startswith(b"\x89HDF"):
        return "a Keras (HDF5) model. Convert it with `python -m tf2onnx.convert --keras MODEL --output model.onnx`"
    if head.startswith((b"\x1f\x8b", b"\xfd7zXZ", b"7z\xbc\xaf")):
        return "a compressed archive. Unpack it first"
    if head[0] != 0x08 and (path.suffix.lower() == ".mxr" or b"migraphx_version" in head):
        return "a program that MIGraphX compiled (.mxr). Use the .onnx file that it was compiled from"
    return None
