"""python -m benchmarks.decoding PACKAGE prints what one step of a decoder's package costs on the simulator."""

import json
import os
import sys
import tempfile
from pathlib import Path

import numpy as np

import rocmfix
from rocmfix.graph.cost import model_cost
from rocmfix.graph.infer import infer
from rocmfix.graph.load import load
from rocmfix.inputs.mask_lengths import past_and_new
from rocmfix.runners.reference.reference import Reference

folder = Path(sys.argv[1])
manifest = json.loads((folder / "manifest.json").read_text())
original, profile = load(folder / "original.onnx"), manifest["profiles"][0]
axes = past_and_new(original)
assert axes, "this is no decoder"
cache, cache_axis = axes.past
full = profile["shapes"][cache][cache_axis] - 1


def step_after(past: int) -> dict[str, np.ndarray]:
    """The first profile has one token, so its axes of that length are the caches and the mask."""
    feeds = {}
    for name, shape in profile["shapes"].items():
        length = past if name in profile["appends"].values() else past + 1
        sizes = [length if size == full + 1 else size for size in shape]
        feeds[name] = np.ones(sizes, original.input_specs[name].dtype)
    return feeds


programs = [load(folder / manifest["programs"][each]["file"]) for each in profile["programs"]]
ours = sum(model_cost(each, infer(each)).operations for each in programs)
reference = Reference()
frozen = model_cost(original, reference.trace(original, step_after(full))).operations
reference.close()
print(f"Arithmetic: {ours / 1e6:,.1f} M, and {frozen / 1e6:,.1f} M frozen with a full cache: {ours / frozen:.3f}")

with tempfile.NamedTemporaryFile("r") as log:
    os.environ["ROCMFIX_COPY_LOG"] = log.name
    with rocmfix.load(folder, target="sim") as session:
        names = [each.name for each in session.get_outputs()]
        for past in (16, full - 2):
            outputs = dict(zip(names, session.run(None, step_after(past)), strict=True))
            log.read()
            session.run(None, step_after(past + 1) | {to: outputs[name] for name, to in profile["appends"].items()})
            copied = sum(map(int, log.read().split()))
            print(f"Bytes copied with a cache of {past + 1:,}: {copied:,}; on MIGraphX: {session.migraphx_share:.0%}")
