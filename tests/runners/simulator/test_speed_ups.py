"""Each speed-up leaves the compiled program as it was."""

import hashlib
import os
import pickle
import re
import subprocess
from dataclasses import dataclass
from unittest import mock

import numpy as np
import onnx
import pytest

from benchmarks.decoder import write_decoder
from fixtures.cases import CASES, GPU_CASES, sample
from rocmfix.runners.simulator.installation import NO_SPEED_UPS
from rocmfix.runners.simulator.libraries import NATIVE
from tests.runners.simulator.forms import Forms
from tests.runners.simulator.handwritten import client
from tests.runners.simulator.patterns import add_patterns

WITHOUT_KERNELS = {"MIGRAPHX_DISABLE_PASSES": "gpu::compile_ops"}
"""Then the printed program has what each kernel computes, and cannot be run."""
_INSTRUCTION = re.compile(r"^(\S+) = (.*?)(?:\(([^()]*)\))?(, \[[^\]]*\])?( -> .*)?$", re.MULTILINE)
# These, and the order of independent instructions, follow addresses, so they differ between any two compiles.
_PLACES = re.compile(r"(?<=@literal:)\d+|offset=\d+,end=\d+|^hip::hip_allocate_memory.*scratch\].*")


@dataclass
class Compiled:
    status: int
    log: str
    outputs: list[bytes]

    @property
    def instructions(self):
        """Each with a digest of all that it is computed from."""
        digests, found = {}, []
        for name, operator, inputs, modules, shape in _INSTRUCTION.findall(self.log.partition('module: "main"')[2]):
            text = _PLACES.sub("", operator + modules + shape)
            sources = [digests.get(each) for each in inputs.split(",")]
            digests[name] = hashlib.sha256(repr((text, sources)).encode()).hexdigest()[:12]
            found.append(f"{text} {digests[name]}")
        return sorted(found)

    @property
    def complaints(self):
        """A set, since several threads may fail alike before the process ends."""
        return {re.sub(r"@\d+", "@", line) for line in self.log.splitlines() if re.search("Error|Assertion", line)}


def compile_and_run(path, feeds, *, speed_ups, **variables):
    with mock.patch.dict(os.environ, {NO_SPEED_UPS: "" if speed_ups else "1", **variables}):
        command, environment = client("mxr_client.py")
    shapes = [f"{name}={','.join(map(str, array.shape))}" for name, array in feeds.items() if array.ndim]
    data = pickle.dumps({name: array.tobytes() for name, array in feeds.items()})
    done = subprocess.run([*command, path, *shapes], input=data, capture_output=True, env=environment)
    outputs = pickle.loads(done.stdout) if done.returncode == 0 else []
    return Compiled(done.returncode, done.stderr.decode(errors="replace"), outputs)


def same_program(path, feeds, **variables):
    """Gives the compile with the speed-ups, and the one without."""
    fast, bare = (compile_and_run(path, feeds, speed_ups=each, **variables) for each in (True, False))
    assert (fast.status, fast.complaints) == (bare.status, bare.complaints)
    assert fast.instructions == bare.instructions
    assert fast.instructions or fast.status, fast.log
    return fast, bare


def assert_same_results(forms, folder, dtype=np.float32, rounding=1e-5):
    onnx.save(forms.model(), folder / "model.onnx")
    fast, bare = same_program(folder / "model.onnx", forms.feeds)
    assert fast.status == 0, fast.log
    for label, ours, theirs in zip(forms.outputs, fast.outputs, bare.outputs, strict=True):
        ours, theirs = np.frombuffer(ours, dtype), np.frombuffer(theirs, dtype)
        slack = rounding * np.abs(theirs[np.isfinite(theirs)]).max(initial=0)
        np.testing.assert_allclose(ours, theirs, atol=slack, err_msg=label)


@pytest.mark.sampled(23)
@pytest.mark.parametrize(
    "name", [*GPU_CASES, *(name for name in CASES if CASES[name]["migraphx"] != "hang"), "decoder"]
)
def test_a_model_compiles_or_fails_alike(case, tmp_path, name):
    """The hangs of the GPU target are ended by the watchdog. Those of `ref` would take minutes."""
    if name == "decoder":
        shapes = write_decoder(tmp_path / "decoder.onnx", layers=3)
        feeds = {name: np.zeros([int(size) for size in shape.split(",")]) for name, shape in shapes.items()}
        fast, _ = same_program(tmp_path / "decoder.onnx", feeds, **WITHOUT_KERNELS)
        assert len(fast.instructions) > 300
    else:
        same_program(case(name)[0], sample(name))


@pytest.mark.sampled(2)
@pytest.mark.parametrize(("dtype", "rounding"), [(np.float32, 1e-5), (np.float16, 4e-3)])
def test_constants_fold_to_the_same_values(tmp_path, dtype, rounding):
    forms = Forms(dtype)

    def constant(*shape):
        return forms.constant(forms.normal(*shape))

    def turned(*shape):
        return forms.node("Transpose", constant(*shape[::-1]))

    def spread(narrow, wide):
        return forms.node("Expand", constant(*narrow), forms.constant(np.int64(wide)))

    infinite = forms.normal(2, 3, 3, 3)
    infinite[0, 0, 0, 0] = np.inf
    forms.add("product", "MatMul", turned(5, 7), constant(7, 3))
    forms.add("batched product", "MatMul", constant(2, 1, 5, 7), turned(3, 7, 4))
    forms.add("line", "Conv", constant(2, 4, 11), constant(6, 2, 3), group=2, strides=[2], pads=[2, 2], dilations=[2])
    forms.add(
        "image", "Conv", spread((1, 3, 1, 1), (2, 3, 6, 7)), turned(4, 3, 2, 3), pads=[1, 2, 1, 2], strides=[1, 2]
    )
    forms.add("uneven", "Conv", constant(1, 3, 6, 7), constant(3, 1, 3, 3), group=3, pads=[0, 1, 2, 0])
    forms.add("volume", "Conv", constant(1, 2, 4, 5, 3), constant(3, 2, 2, 3, 1), pads=[1, 0, 0, 1, 0, 0])
    forms.add("infinite weight", "Conv", constant(1, 3, 4, 4), forms.constant(infinite), pads=[1, 1, 1, 1])
    for operator in ("Add", "Sub", "Mul", "Div"):
        forms.add(operator, operator, turned(3, 4, 5), constant(4, 1))
    forms.add("joined", "Concat", turned(2, 3, 4), spread((1, 1, 4), (2, 2, 4)), constant(2, 1, 4), axis=-2)
    forms.add("reshaped", "Reshape", turned(2, 3, 4), forms.constant(np.int64([4, 6])))
    assert_same_results(forms, tmp_path, dtype, rounding)


def test_a_zero_points_share_folds_to_the_same_values(tmp_path):
    forms = Forms()

    def dequantized(levels, zero):
        return forms.node("DequantizeLinear", levels, forms.constant(np.float32(0.5)), forms.constant(np.int8(zero)))

    def operands(data, weights):
        stored = forms.constant(forms.random.integers(-128, 128, weights, np.int8))
        return dequantized(forms.integers(np.int8, *data), -128), dequantized(stored, 0)

    forms.add("image", "Conv", *operands((2, 4, 6, 7), (6, 2, 3, 3)), group=2, pads=[1, 1, 1, 1], strides=[1, 2])
    forms.add("product", "MatMul", *operands((2, 5, 8), (8, 4)))
    assert_same_results(forms, tmp_path, rounding=0)


def test_each_finder_still_finds_its_pattern(tmp_path):
    forms = Forms()
    add_patterns(forms)
    onnx.save(forms.model(), tmp_path / "patterns.onnx")
    both = same_program(tmp_path / "patterns.onnx", forms.feeds, MIGRAPHX_TRACE_MATCHES="1", **WITHOUT_KERNELS)
    fast, bare = (set(re.findall(r"^Matched by: .*::(\w+)$", each.log, re.MULTILINE)) for each in both)
    assert fast == bare
    filtered = set(re.findall(r"FINDER\((\w+_\w+),", (NATIVE / "speed_ups/finders.cpp").read_text()))
    # The first needs fast_math off, and the other a `contiguous` that the ONNX parser never writes.
    assert filtered - fast == {"find_tanh_fast_gelu", "find_split_reshape"}


def test_the_switch_unloads_the_speed_ups(monkeypatch):
    assert "speed_ups" in str(client("mxr_client.py")[0])
    monkeypatch.setenv(NO_SPEED_UPS, "1")
    assert "speed_ups" not in str(client("mxr_client.py")[0])
