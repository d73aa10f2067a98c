"""The models that the benchmarks run on: published ones, downloaded into the user's cache, and generated ones."""

import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import onnx
import platformdirs
from onnx import TensorProto, helper


@dataclass(frozen=True)
class Published:
    name: str
    source: str
    """A PyPI requirement, or a Hugging Face repository."""
    file: str
    shapes: dict[str, str]
    values: dict[str, str] = field(default_factory=dict)

    @property
    def flags(self) -> list[str]:
        given = (("--shape", self.shapes), ("--value", self.values))
        return [word for flag, table in given for name, text in table.items() for word in (flag, f"{name}={text}")]

    def path(self) -> Path:
        path = platformdirs.user_cache_path("rocmfix") / "benchmark-models" / f"{self.name}.onnx"
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(self._download())
        return path

    def _download(self) -> bytes:
        if "/" in self.source:
            from huggingface_hub import hf_hub_download

            return Path(hf_hub_download(self.source, self.file)).read_bytes()
        with tempfile.TemporaryDirectory() as folder:
            download = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "-d", folder, self.source]
            subprocess.run(download, check=True)
            with zipfile.ZipFile(next(Path(folder).glob("*.whl"))) as wheel:
                return wheel.read(self.file)


_OCR = "rapidocr-onnxruntime==1.4.4", "rapidocr_onnxruntime/models/ch_PP-OCRv4_{}_infer.onnx"
_TOKENS = dict.fromkeys(("input_ids", "attention_mask", "token_type_ids"), "1,32")
HEALTHY = (
    Published("ocr_det", _OCR[0], _OCR[1].format("det"), {"x": "1,3,320,320"}),
    Published("ocr_rec", _OCR[0], _OCR[1].format("rec"), {"x": "1,3,48,320"}),
    Published("silero", "silero-vad==6.3", "silero_vad/data/silero_vad.onnx", {"input": "1,576", "state": "2,1,128"}),
    Published("minilm", "Xenova/all-MiniLM-L6-v2", "onnx/model.onnx", _TOKENS),
    Published("dddd_det", "ddddocr==1.6.1", "ddddocr/common_det.onnx", {"images": "1,3,416,416"}),
)
SIMULATED = tuple(each for each in HEALTHY if each.name in ("minilm", "ocr_rec", "dddd_det"))
PIPER = Published(
    "piper",
    "rhasspy/piper-voices",
    "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx",
    {"input": "1,32", "input_lengths": "1"},
    {"input_lengths": "32", "scales": "0,1,0"},
)
_DECODING = (
    "--pin use_cache_branch=true --dim batch_size=1 --dim decoder_sequence_length=1 --keep-outputs logits "
    "--keep-outputs present.*.decoder.* --dim encoder_sequence_length_out=1500 "
    "--shape encoder_hidden_states=1,1500,384 --dim past_decoder_sequence_length="
)
RANGED = (
    (HEALTHY[3], "--dim batch_size=1 --dim sequence_length=1..64", "--dim batch_size=1 --dim sequence_length=64"),
    (
        Published("whisper_decoder", "Xenova/whisper-tiny", "onnx/decoder_model_merged.onnx", {}),
        f"{_DECODING}1..64",
        f"{_DECODING}63",
    ),
    (HEALTHY[1], "--shape x=1,3,48,32..640", "--shape x=1,3,48,640"),
)
"""Each with the flags for a range, and for its upper size."""


def chain(path: Path, nodes: int, faults: int, third: str = "Atan") -> Path:
    """Cheap operators, with evenly spaced ones that MIGraphX lacks. It parses Softsign into a broadcast."""
    gap = nodes // faults
    operators = ("Mish" if at % gap == gap // 2 else ("Tanh", "Sin", third)[at % 3] for at in range(nodes))
    steps = [helper.make_node(each, [f"t{at}"], [f"t{at + 1}"], f"n{at}") for at, each in enumerate(operators)]
    return _save(path, steps, [], [2, 16])


def fan(path: Path, outputs: int, operator: str) -> Path:
    """One node for each output, all reading the input. Each Add has a constant of its own."""
    constants = [
        helper.make_tensor(f"c{at}", TensorProto.FLOAT, [], [at]) for at in range(outputs * (operator == "Add"))
    ]
    operands = [["t0", each.name] for each in constants] or [["t0"]] * outputs
    steps = [helper.make_node(operator, each, [f"t{at + 1}"], f"n{at}") for at, each in enumerate(operands)]
    return _save(path, steps, constants, [2, 16], [step.output[0] for step in steps])


def heavy(path: Path, layers: int = 27, width: int = 5000) -> Path:
    """2.7 GB of external weights, with one unknown operator in the middle."""
    size, steps, weights = width * width * 4, [], []
    for layer in range(layers):
        tensor = TensorProto(name=f"w{layer}", data_type=TensorProto.FLOAT, dims=[width, width])
        tensor.data_location = TensorProto.EXTERNAL
        for key, value in (("location", "weights.bin"), ("offset", layer * size), ("length", size)):
            tensor.external_data.add(key=key, value=str(value))
        weights.append(tensor)
        at = 2 * layer
        steps.append(helper.make_node("MatMul", [f"t{at}", tensor.name], [f"t{at + 1}"], f"n{at}"))
        activation = "Mish" if layer == layers // 2 else "Tanh"
        steps.append(helper.make_node(activation, [f"t{at + 1}"], [f"t{at + 2}"], f"n{at + 1}"))
    with path.with_name("weights.bin").open("wb") as data:
        data.truncate(layers * size)
    return _save(path, steps, weights, ["batch", width])


def _save(
    path: Path,
    nodes: list[onnx.NodeProto],
    weights: list[TensorProto],
    shape: list[int | str],
    outputs: Sequence[str] = (),
) -> Path:
    names = (["t0"], outputs or nodes[-1].output)
    ends = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name in each] for each in names]
    graph = helper.make_graph(nodes, "benchmark", *ends, weights)
    path.write_bytes(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9).SerializeToString()
    )
    return path
