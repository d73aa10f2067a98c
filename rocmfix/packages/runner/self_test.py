"""A program's stored test: how to make its inputs, and where its outputs must lie."""

from __future__ import annotations

import json
import os
from dataclasses import dataclass
from typing import IO, Any

import numpy as np

from rocmfix.packages.runner.arrays import Tensors, numpy_dtype


@dataclass(frozen=True)
class InputRecipe:
    """Makes one input from a few stored values."""

    dtype: str
    shape: list[int]
    method: str
    """`whole` takes the values as they are, `draw` draws from them, and `spread` draws between them."""
    values: Any

    def array(self, seed: int) -> Any:
        values = self.values
        if self.method != "whole":
            # NumPy promises this generator's numbers for all its releases.
            places = np.random.RandomState(seed).random_sample(self.shape)
            if self.method == "draw":
                values = values[(places * len(values)).astype(np.intp)]
            else:
                values = np.interp(places, np.linspace(0, 1, len(values)), values)
        return values.astype(numpy_dtype(self.dtype)).reshape(self.shape)


@dataclass(frozen=True)
class Bands:
    """The least and the greatest right value, for some elements of one output."""

    places: Any
    low: Any
    high: Any
    spare: int
    """How many may lie outside. It is 0 unless rounding or ties move this output."""

    def fault(self, output: Any) -> str | None:
        got = output.reshape(-1)[self.places].astype(self.low.dtype)
        with np.errstate(invalid="ignore"):
            outside = np.flatnonzero(~((self.low <= got) & (got <= self.high)))
        if len(outside) <= self.spare:
            return None
        value, low, high = (each[outside[0]].item() for each in (got, self.low, self.high))
        right = low if low == high else f"{low:.6g}..{high:.6g}"
        return f"{len(outside)} of {len(got)} tested values are wrong, such as {value} in place of {right}"


@dataclass(frozen=True)
class SelfTest:
    inputs: dict[str, InputRecipe]
    outputs: dict[str, Bands]

    def feeds(self) -> Tensors:
        return {name: recipe.array(seed) for seed, (name, recipe) in enumerate(self.inputs.items())}

    def fault(self, outputs: Tensors) -> str | None:
        for name, bands in self.outputs.items():
            if fault := bands.fault(outputs[name]):
                return f"in {name!r}, {fault}"
        return None


def write_self_test(path: str | os.PathLike[str] | IO[bytes], test: SelfTest) -> None:
    index = {
        "inputs": [[name, each.dtype, each.shape, each.method] for name, each in test.inputs.items()],
        "outputs": [[name, each.spare] for name, each in test.outputs.items()],
    }
    arrays: Tensors = {"index": np.array(json.dumps(index))}
    for number, recipe in enumerate(test.inputs.values()):
        arrays[f"values{number}"] = recipe.values
    for number, bands in enumerate(test.outputs.values()):
        arrays.update({f"places{number}": bands.places, f"low{number}": bands.low, f"high{number}": bands.high})
    np.savez_compressed(path, **arrays)


def read_self_test(path: str | os.PathLike[str] | IO[bytes]) -> SelfTest:
    with np.load(path, allow_pickle=False) as arrays:
        index = json.loads(arrays["index"].item())
        inputs = {
            name: InputRecipe(dtype, shape, method, arrays[f"values{number}"])
            for number, (name, dtype, shape, method) in enumerate(index["inputs"])
        }
        outputs = {
            name: Bands(arrays[f"places{number}"], arrays[f"low{number}"], arrays[f"high{number}"], spare)
            for number, (name, spare) in enumerate(index["outputs"])
        }
    return SelfTest(inputs, outputs)
