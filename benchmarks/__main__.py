"""python -m benchmarks [NAME ...] prints a Markdown table. With no names, it runs every benchmark."""

import functools
import json
import os
import statistics
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from unittest import mock

import onnx

from benchmarks import models
from benchmarks.decoder import write_decoder
from benchmarks.measure import (
    SCRIPTS,
    Run,
    bare,
    medians,
    only_kernels_cached,
    own_cpu_seconds,
    own_peak_mb,
    rocmfix,
    run,
    script_with_migraphx,
)
from rocmfix.graph.cost import model_cost
from rocmfix.graph.infer import infer
from rocmfix.graph.load import load
from rocmfix.runners.migraphx.engine import Engine, EngineOptions
from rocmfix.runners.migraphx.installs import runtime_folder
from rocmfix.runners.migraphx.job import CompileOptions
from rocmfix.runners.simulator.installation import NO_SPEED_UPS

Row = tuple[str, str, str, float, float | None]
"""The work, rocmfix's figure, its peer's, their ratio, and the most that the ratio should be."""

ARCH = "gfx90a"
REF, SIM = ("--target", "ref"), ("--arch", ARCH)


def timed(work: str, ours: float, theirs: float, goal: float | None) -> Row:
    return work, f"{ours:.2f} s", f"{theirs:.2f} s", ours / theirs, goal


def blamed(stdout: str) -> list[str]:
    return [each["node"]["name"] for each in json.loads(stdout)["findings"] if each["severity"] == "error"]


def locate(folder: Path) -> Iterator[Row]:
    piper, reduced = models.PIPER, folder / "reduced.onnx"
    every = rocmfix("check", piper.path(), *piper.flags, *REF, "--no-compare", "--format", "json")
    shapes = [f"{name}:[{shape}]" for name, shape in piper.shapes.items()]
    reduce = [SCRIPTS / "polygraphy", "debug", "reduce", piper.path(), "-o", reduced, "--mode", "bisect"]
    # Otherwise it follows the failures that its own cuts cause, and ends in an error.
    reduce += ["--fail-regex", "PARSE_RANGE"]
    check = bare("parse", "polygraphy_debug.onnx", piper.shapes)
    theirs = run([*reduce, "--model-input-shapes", *shapes, "--check", *check], cwd=folder)
    left = len(onnx.load(reduced).graph.node)
    commands = {"`check --no-compare`": (every, 10), "The same with `--fail-fast`": ([*every, "--fail-fast"], 18)}
    seconds = medians(*(command for command, _ in commands.values()), expect=1)
    for (label, (command, speedup)), ours in zip(commands.items(), seconds, strict=True):
        names = blamed(run(command, 1).stdout)
        work = f"{label} blames {len(names)} of piper's nodes; Polygraphy leaves {left:,}"
        yield timed(work, ours, theirs.seconds, 1 / speedup)


def check(_folder: Path) -> Iterator[Row]:
    for each in models.HEALTHY:
        ours = rocmfix("check", each.path(), *each.flags, *REF, "--no-compare")
        pair = medians(ours, bare("compile", each.path(), each.shapes))
        yield timed(f"`check --no-compare` on {each.name}, beside the bare script", *pair, 2)


def freeze(folder: Path) -> Iterator[Row]:
    for each in models.HEALTHY:
        simplified = folder / "simplified.onnx"
        shapes = [f"{name}:{shape}" for name, shape in each.shapes.items()]
        ours, onnxsim, script = medians(
            rocmfix("freeze", each.path(), *each.flags, *REF, "-o", folder / "frozen.onnx", "--force"),
            [SCRIPTS / "onnxsim", each.path(), simplified, "--overwrite-input-shape", *shapes],
            bare("compile", simplified, {}),
        )
        yield timed(f"`freeze` on {each.name}, beside onnxsim and the bare script", ours, onnxsim + script, 1.5)


def memory(folder: Path) -> Iterator[Row]:
    model = models.heavy(folder / "heavy.onnx")
    size = model.with_name("weights.bin").stat().st_size / 1e6
    for words, status in (
        (["inspect"], 0),
        (["rename-dims", "--rename", "batch=n", "-o", folder / "renamed" / "heavy.onnx"], 0),
        (["check", *REF, "--format", "json"], 1),
    ):
        peak, result = own_peak_mb(*words, model, expect=status)
        found = f" blames `{blamed(result.stdout)[0]}`" if status else ""
        yield (
            f"`{words[0]}`{found}: its own memory, beside the model",
            f"{peak:.0f} MB",
            f"{size:.0f} MB",
            peak / size,
            0.5,
        )


def scaling(folder: Path) -> Iterator[Row]:
    paths = [models.chain(folder / f"{nodes}.onnx", nodes, nodes // 50) for nodes in (5000, 500)]
    for words, status in ((["check"], 1), (["fix", "-o", folder / "fixed.onnx", "--force"], 0)):
        large, small = (run(rocmfix(*words, path, *REF), status) for path in paths)
        work = f"`{words[0]}` on 5,000 nodes with 100 faults, beside 500 with 10"
        yield timed(work, large.seconds, small.seconds, 12)
        ours, theirs = large.largest_process_mb, small.largest_process_mb
        yield "The same, in memory", f"{ours:.0f} MB", f"{theirs:.0f} MB", ours / theirs, 12


def broadcasting(folder: Path) -> Iterator[Row]:
    paths = [models.chain(folder / f"{nodes}.onnx", nodes, nodes // 50, "Softsign") for nodes in (5000, 500)]
    for words, status in ((["check"], 1), (["fix", "-o", folder / "fixed.onnx", "--force"], 0)):
        (large, whole), (small, little) = (own_cpu_seconds(*words, path, *REF, expect=status) for path in paths)
        yield timed(f"`{words[0]}` on 5,000 nodes that broadcast, beside 500: own CPU time", large, small, 12)
        yield timed("The same with MIGraphX's time, by the clock", whole.seconds, little.seconds, None)


def outputs(folder: Path) -> Iterator[Row]:
    for operator in ("Tanh", "Add"):
        paths = [models.fan(folder / f"{count}.onnx", count, operator) for count in (2000, 200)]
        pair = medians(*(rocmfix("check", path, *REF) for path in paths), repeats=3)
        yield timed(f"`check` on a model with 2,000 outputs of {operator}, beside 200", *pair, 12)
        large, small = (own_cpu_seconds("check", path, *REF)[0] for path in paths)
        yield timed("The same in own CPU time", large, small, None)


def in_time_and_memory(work: str, ours: Sequence[Run], theirs: Sequence[Run], goal: float | None) -> Iterator[Row]:
    yield timed(work, sum(each.seconds for each in ours), sum(each.seconds for each in theirs), goal)
    our_peak, their_peak = (max(each.largest_process_mb for each in side) for side in (ours, theirs))
    yield (
        "The same, in memory of the largest process",
        f"{our_peak:.0f} MB",
        f"{their_peak:.0f} MB",
        our_peak / their_peak,
        None,
    )


def simulator(folder: Path, chosen: Sequence[models.Published] = models.SIMULATED) -> Iterator[Row]:
    """Beside one parse, compile and run with no speed-up. Kernels are cached on both sides."""
    goals = {"`check`": 0.4, "`deploy`": 0.6, "The same `deploy` again": 0.2}
    ours: dict[str, list[Run]] = {work: [] for work in goals}
    theirs = []
    for each in chosen:
        check = rocmfix("check", each.path(), *each.flags, *SIM)
        deploy = rocmfix("deploy", each.path(), *each.flags, *SIM, "-o", folder / each.name, "--force")
        for to_build_kernels in (check, deploy, bare("compile", each.path(), each.shapes, ARCH)):
            run([*only_kernels_cached(folder), *to_build_kernels])
        ours["`check`"].append(run([*only_kernels_cached(folder), *check]))
        cache = only_kernels_cached(folder)
        ours["`deploy`"].append(run([*cache, *deploy]))
        ours["The same `deploy` again"].append(run([*cache, *deploy]))
        with mock.patch.dict(os.environ, {NO_SPEED_UPS: "1"}):
            theirs.append(run(bare("run", each.path(), each.shapes, ARCH)))
        for work, runs in ours.items():
            yield timed(f"{work} on {each.name}, beside bare", runs[-1].seconds, theirs[-1].seconds, None)
    names = ", ".join(each.name for each in chosen)
    for work, goal in goals.items():
        yield from in_time_and_memory(f"{work} summed over {names}, beside bare", ours[work], theirs, goal)


def first_check(folder: Path) -> Iterator[Row]:
    for each in models.SIMULATED:
        cache = ["env", f"XDG_CACHE_HOME={folder / each.name}", f"ROCMFIX_MIGRAPHX={runtime_folder()}"]
        check = rocmfix("check", each.path(), *each.flags, *SIM)
        cold = run([*cache, *check])
        warm = run([*only_kernels_cached(folder, folder / each.name / "rocmfix"), *check])
        yield timed(f"`check` on {each.name} with no kernels, beside with them", cold.seconds, warm.seconds, None)


def decoder(folder: Path) -> Iterator[Row]:
    compiles, checks = [], []
    for layers in (30, 3):
        path = folder / f"{layers}.onnx"
        script, check = bare("compile", path, write_decoder(path, layers), ARCH), rocmfix("check", path, *SIM)
        run([*only_kernels_cached(folder), *check])  # builds the kernels
        compiles.append(statistics.median(float(run(script).stdout) for _ in range(3)))
        checks.append([run([*only_kernels_cached(folder), *check])])
    yield timed("MIGraphX's compile of a decoder of 30 layers, beside one of 3", *compiles, 12)
    yield from in_time_and_memory("`check` on the same two", *checks, 12)


def bounded(folder: Path) -> Iterator[Row]:
    """Both models are only written here, and then compiled on the simulator."""
    engine = Engine(EngineOptions(arch="gfx90a"))
    for each, ranged, upper in models.RANGED:
        counts = []
        for flags in (ranged, upper):
            path = folder / "frozen.onnx"
            run(rocmfix("freeze", each.path(), *flags.split(), *REF, "--no-compare", "-o", path, "--force"))
            model = load(path)
            counts.append(
                (model_cost(model, infer(model)).operations, engine.compile(model, CompileOptions()).compiled().kernels)
            )
        (ours, our_kernels), (theirs, their_kernels) = counts
        work = f"The arithmetic of {each.name} bounded, beside frozen at the upper size"
        yield work, f"{ours / 1e6:,.1f} M", f"{theirs / 1e6:,.1f} M", ours / theirs, 1.15
        yield "The same, in kernels", str(our_kernels), str(their_kernels), our_kernels / their_kernels, None
    engine.close()


def package(folder: Path) -> Iterator[Row]:
    each, ranged, _ = models.RANGED[0]
    run(rocmfix("deploy", each.path(), *ranged.split(), "--arch", "gfx90a", "-o", folder / "package"))
    seconds = json.loads(run([*script_with_migraphx("warm_runs.py", "gfx90a"), folder / "package"]).stdout)
    theirs = seconds.pop("bare")
    for name, ours in seconds.items():
        work = f"A warm run of {each.name}'s package by `{name}`, beside MIGraphX's own call"
        yield work, f"{ours * 1000:.1f} ms", f"{theirs * 1000:.1f} ms", ours / theirs, 1.05


def startup(_folder: Path) -> Iterator[Row]:
    for flag in ("--help", "--version"):
        yield timed(
            f"`{flag}`, beside `import typer`",
            *medians(rocmfix(flag), [sys.executable, "-c", "import typer"], repeats=15),
            2,
        )


BENCHMARKS = {
    each.__name__: each
    for each in (
        locate,
        check,
        freeze,
        memory,
        scaling,
        broadcasting,
        outputs,
        simulator,
        first_check,
        decoder,
        bounded,
        package,
        startup,
    )
}
PARTS = {f"simulator:{each.name}": functools.partial(simulator, chosen=[each]) for each in models.SIMULATED}
NAMED = BENCHMARKS | PARTS

if unknown := set(sys.argv[1:]) - NAMED.keys():
    sys.exit(f"there is no benchmark {min(unknown)}; choose from {', '.join(NAMED)}")
print("| Work | rocmfix | Beside | Ratio | Goal |\n| --- | --- | --- | --- | --- |")
for name in sys.argv[1:] or BENCHMARKS:
    with tempfile.TemporaryDirectory() as scratch:
        for work, ours, theirs, ratio, goal in NAMED[name](Path(scratch)):
            verdict = "none" if goal is None else f"{goal:.3g}{'' if ratio <= goal else ', missed'}"
            print(f"| {work} | {ours} | {theirs} | {ratio:.3g} | {verdict} |", flush=True)
