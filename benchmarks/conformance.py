"""Counts ONNX's operator tests that give the right numbers on MIGraphX: as they are, after onnxsim, after rocmfix.

    python -m benchmarks.conformance --every 40 --jobs 2 --output outcomes.json

The tests come from the installed onnx package. rocmfix only carries models to MIGraphX here; NumPy judges the numbers.
It exits 1 if `rocmfix fix` exits 0 on a test that is then wrong.
"""

import argparse
import contextlib
import json
import subprocess
import sys
import tempfile
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray
from onnx.backend.test.case.node import collect_testcases

from rocmfix.errors import RocmfixError, SimulatorGapError
from rocmfix.graph.model import Model
from rocmfix.runners.migraphx.engine import Engine, EngineOptions
from rocmfix.runners.migraphx.job import CompileOptions

Array = NDArray[Any]

TOOLS = ("raw", "onnxsim", "rocmfix")
_LEFT_OUT = ("_expanded", "random", "bernoulli", "training", "adagrad", "adam", "momentum")


@dataclass(frozen=True)
class OperatorTest:
    name: str
    model: onnx.ModelProto
    """It has one input. The test's other inputs are initializers."""
    sample: Array
    expected: Sequence[Array]

    def feeds(self, array: Array) -> dict[str, Array]:
        return {self.model.graph.input[0].name: array}


@dataclass(frozen=True)
class Result:
    outcome: str
    """`right`, `wrong`, `ignores-input`, `crash`, `hang`, `memory`, `gap`, or the stage that threw an exception."""
    error: str | None
    exit_status: int | None
    """The tool's. Where it wrote nothing, the original model is judged."""


def operator_tests() -> Iterator[OperatorTest]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the tests overflow and divide by zero on purpose
        cases = {case.name: case for case in collect_testcases(None)}
    for name, case in sorted(cases.items()):
        (inputs, outputs), model = case.data_sets[0], case.model
        declared = (*model.graph.input, *model.graph.output)
        is_plain = all(map(_is_plain, (*inputs, *outputs))) and all(v.type.HasField("tensor_type") for v in declared)
        if not inputs or not is_plain or any(word in name for word in _LEFT_OUT):
            continue
        for value, array in zip(model.graph.input[1:], inputs[1:], strict=False):
            model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(array), value.name))
        del model.graph.input[1:]
        # Before version 4, every initializer had to be an input too.
        model.ir_version = max(model.ir_version, 4)
        yield OperatorTest(name, model, np.asarray(inputs[0]), [np.asarray(each) for each in outputs])


def _is_plain(data: object) -> bool:
    return isinstance(data, np.ndarray | np.generic) and np.issubdtype(data.dtype, np.number) | (data.dtype == np.bool_)


def agree(got: Sequence[Array | None], expected: Sequence[Array], rtol: float, atol: float) -> bool:
    def same(found: Array | None, wanted: Array) -> bool:
        # MIGraphX has no rank 0, and keeps no shape for an empty tensor.
        if found is None or not (found.shape == wanted.shape or found.size == wanted.size <= 1):
            return False
        if wanted.dtype.kind != "f":
            return np.array_equal(found.ravel(), wanted.ravel())
        return np.allclose(found.ravel().astype(float), wanted.ravel().astype(float), rtol, atol, equal_nan=True)

    return len(got) == len(expected) and all(map(same, got, expected))


def judge(engine: Engine, test: OperatorTest, model: Path, *, changed: bool) -> tuple[str, str | None]:
    """The outcome, and MIGraphX's words if it failed."""

    def run(array: Array) -> Any:
        feeds = test.feeds(array)
        read = Model(onnx.load(model, load_external_data=False), model.parent, file=model)
        return engine.compile(read, CompileOptions(shapes=dict.fromkeys(feeds, array.shape))).run(feeds)

    def gives(outcome: Any, expected: Sequence[Array]) -> bool:
        is_half = any(each.dtype == np.float16 for each in (test.sample, *expected))
        got = [each.array() for each in outcome.outputs or ()]
        return agree(got, expected, *((1e-2, 1e-2) if is_half else (1e-3, 1e-4)))

    try:
        first = run(test.sample)
    except SimulatorGapError as gap:
        return "gap", str(gap)
    if failure := first.failure:
        return failure.stage if failure.kind == "exception" else failure.kind, failure.brief
    if not gives(first, test.expected):
        return "wrong", None
    other = _input_that_matters(test) if changed else None
    return "ignores-input" if other is not None and gives(run(other), test.expected) else "right", None


def _input_that_matters(test: OperatorTest) -> Array | None:
    """One for which the original gives clearly other outputs, if ONNX Runtime can run it."""
    x = test.sample
    others = [~x] if x.dtype == np.bool_ else [x / 2 + 0.25] if x.dtype.kind == "f" else [np.flip(x), x // 2, x + 1]
    for other in (np.asarray(each, x.dtype) for each in others):
        with contextlib.suppress(Exception):  # ONNX Runtime's errors share no base class
            session = onnxruntime.InferenceSession(test.model.SerializeToString())
            if not agree(session.run(None, test.feeds(other)), session.run(None, test.feeds(x)), 0.05, 0.01):
                return other
    return None


def score(test: OperatorTest, tools: Sequence[str], target: dict[str, str]) -> dict[str, Result]:
    """`target` holds the options that choose where MIGraphX runs, under the names of their flags."""
    results = {}
    with tempfile.TemporaryDirectory() as folder, contextlib.closing(Engine(EngineOptions(**target))) as engine:
        original, sample = Path(folder, "model.onnx"), Path(folder, "sample.npz")
        onnx.save(test.model, original)
        np.savez(sample, **test.feeds(test.sample))
        for tool in tools:
            out = Path(folder, f"{tool}.onnx")
            flags = [f"--{name}={value}" for name, value in target.items()]
            arguments = {
                "onnxsim": [original, out],
                "rocmfix": ["fix", original, "-o", out, "--inputs", sample, *flags],
            }
            status = None
            if tool in arguments:
                command = [sys.executable, "-m", tool, *arguments[tool]]
                status = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True).returncode
            results[tool] = Result(
                *judge(engine, test, out if out.exists() else original, changed=out.exists()), status
            )
    return results


def _positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tool", choices=TOOLS, action="append", help="score only this one; repeatable")
    parser.add_argument("--every", type=_positive, default=1, metavar="N", help="take every Nth test, by name")
    parser.add_argument("--jobs", type=_positive, default=1, metavar="N", help="tests to run at once")
    parser.add_argument("--target", help="as for rocmfix; the default is ref, unless --arch is given")
    parser.add_argument("--arch", help="as for rocmfix")
    parser.add_argument("--output", type=Path, default=Path("build/conformance.json"), help="for each test's outcome")
    return parser.parse_args()


def main() -> int:
    options = _options()
    tools = options.tool or TOOLS
    given = {"target": options.target or (None if options.arch else "ref"), "arch": options.arch}
    target = {name: value for name, value in given.items() if value}
    options.output.parent.mkdir(parents=True, exist_ok=True)
    onnxruntime.set_default_logger_severity(4)
    every_test = list(operator_tests())
    tests = every_test[:: options.every]
    with ThreadPoolExecutor(options.jobs) as pool:
        scores = pool.map(partial(score, tools=tools, target=target), tests)
        results = {test.name: each for test, each in zip(tests, scores, strict=True)}
    document = {"onnx": onnx.__version__, **target, "tests": results}
    options.output.write_text(json.dumps(document, indent=1, default=asdict) + "\n", encoding="utf-8")

    print(f"{len(tests):,} of the {len(every_test):,} tests of onnx {onnx.__version__}\n")
    print("| Model | Right | Share | The rest |\n| --- | --- | --- | --- |")
    for tool in tools:
        counts = Counter(each[tool].outcome for each in results.values())
        right = counts.pop("right", 0)
        rest = ", ".join(f"{count} {outcome}" for outcome, count in counts.most_common())
        print(f"| {tool} | {right:,} | {right / len(tests):.1%} | {rest} |")
    fixes = {name: each["rocmfix"] for name, each in results.items() if "rocmfix" in each}
    false_claims = [name for name, each in fixes.items() if each.exit_status == 0 and each.outcome != "right"]
    if fixes:
        print(f"\nTests that are not right though `rocmfix fix` exited 0: {', '.join(false_claims) or 'none'}")
    return 1 if false_claims else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (RocmfixError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
