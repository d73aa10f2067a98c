"""ISSUE.md, with a heading for each field of MIGraphX's issue form."""

import re
from collections.abc import Iterator, Mapping, Sequence

from rocmfix.bundles import packing
from rocmfix.bundles.archive import Source
from rocmfix.bundles.manifest import Entry, Manifest
from rocmfix.machine.doctor.environment import Environment
from rocmfix.report.escape import printable
from rocmfix.report.markdown import code, fenced

_SHOWN_FAILURES = 12
_SHOWN_CHARACTERS = 3000
_CAUSES = {
    "model": "**The model is not valid ONNX at this node, so the fault may not be MIGraphX's.**",
    "sizes": "**No runtime can run this node at these sizes.** MIGraphX takes 1 for any size that is left open.",
}


def issue_text(
    manifest: Manifest, environment: Environment, environment_text: str, members: Mapping[str, Source]
) -> str:
    failures = manifest.failures
    more = f", and {len(failures) - 1} more" if len(failures) > 1 else ""
    toolkit = environment.rocm_version or (environment.dtk_version and f"DTK {environment.dtk_version}")
    gpus = ", ".join(dict.fromkeys(" ".join(filter(None, [each.name, each.gfx])) for each in environment.gpus))
    target = manifest.migraphx_target
    sections = {
        "Problem Description": list(_description(manifest, members)),
        "Operating System": [f"{environment.os}, kernel {environment.kernel}, {environment.architecture}"],
        "CPU": [environment.cpu or "Unknown"],
        "GPU": [f"None was used: {manifest.arch} was simulated" if manifest.arch else gpus or "None"],
        "Other": [f"MIGraphX {manifest.migraphx or '(version unknown)'}, {target} target"],
        "ROCm Version": [toolkit or "None found"],
        "Steps to Reproduce": list(_steps(manifest)),
        "(Optional for Linux users) Output of /opt/rocm/bin/rocminfo --support": [
            "Not collected, since it names the machine's devices."
        ],
        "Additional Information": [
            f"Made by rocmfix {manifest.rocmfix} with:",
            _fenced(manifest.command, "sh"),
            _fenced(environment_text),
        ],
    }
    blocks = [f"# [Issue]: {_subject(failures[0])}{more}"]
    blocks += [block for heading, body in sections.items() for block in (f"### {heading}", *body)]
    return "\n\n".join(blocks) + "\n"


def _description(manifest: Manifest, members: Mapping[str, Source]) -> Iterator[str]:
    count = len(manifest.failures)
    yield (
        f"An ONNX model of {manifest.model_nodes:,} nodes (opset {manifest.model_opset}) fails on the "
        f"{manifest.migraphx_target} target{f' in {count} distinct ways' if count > 1 else ''}."
    )
    if manifest.arch:
        yield (
            f"**No card was used.** Debian's build of MIGraphX, which has no MLIR, compiled for {manifest.arch} with "
            "AMD's kernel compiler. The kernels ran on a CPU, and stand-ins took the place of HIP, MIOpen and rocBLAS."
        )
    for number, entry in enumerate(manifest.failures[:_SHOWN_FAILURES], 1):
        yield f"#### {number}. {_subject(entry)}"
        yield from _failure(entry, members)
    if count > _SHOWN_FAILURES:
        yield f"The other {count - _SHOWN_FAILURES} are in `manifest.json`."


def _failure(entry: Entry, members: Mapping[str, Source]) -> Iterator[str]:
    where = f"Node {code(entry.node.name)}" if entry.node and entry.node.name else "It"
    others = f", as do {entry.count - 1} more" if entry.count > 1 else ""
    within = f", in the pass {code(entry.compiler_pass)}" if entry.compiler_pass else ""
    yield f"{where} fails at the {entry.stage} stage{within}{others} (rocmfix: `{entry.code}`)."
    yield _fenced(entry.said[:_SHOWN_CHARACTERS])
    if entry.is_assertion:
        yield "This is an assertion. A build with assertions off, such as AMD's, may behave in another way."
    if entry.cause in _CAUSES:
        yield _CAUSES[entry.cause]
    reproducer = entry.reproducer
    if reproducer is None:
        yield f"There is no reproducer: {entry.why_none}."
        return
    doubt = "" if reproducer.valid or entry.cause in _CAUSES else " The reference runtimes cannot run it either."
    yield f"`{reproducer.folder}/{packing.MODEL}` shows it, with {reproducer.values} values.{doubt}"
    text = members[f"{reproducer.folder}/{packing.TEXT}"]
    if isinstance(text, bytes) and len(text) <= _SHOWN_CHARACTERS:
        yield _fenced(text.decode())
    if entry.stage == "compare":
        yield "Its inputs, and the outputs that ONNX Runtime or onnx.reference gives, are the `.npy` files beside it."


def _steps(manifest: Manifest) -> Iterator[str]:
    lines = [entry.reproducer.driver for entry in manifest.failures if entry.reproducer]
    if lines:
        yield "Unpack the attached zip. This needs only MIGraphX, and exits with 1 while a reproducer fails:"
        yield _fenced("python3 repro.py", "sh")
        yield f"With the driver{_driver_caveat(manifest.failures)}:"
        yield _fenced("\n".join(lines[:_SHOWN_FAILURES]), "sh")
    if manifest.model:
        yield f"The whole model is `{manifest.model}`."
    if lines or manifest.model:
        yield "With rocmfix, run `rocmfix check` on the zip itself."
    else:
        yield "The zip holds no model: only the report and MIGraphX's output."


def _driver_caveat(failures: Sequence[Entry]) -> str:
    needs_values = any(entry.reproducer and entry.stage in ("run", "compare") for entry in failures)
    return ", which makes up its own inputs and does not read the expected outputs" if needs_values else ""


def _subject(entry: Entry) -> str:
    if entry.node is None:
        return entry.headline
    operator = entry.node.op_type
    return f"{operator if re.fullmatch('[A-Za-z0-9]+', operator) else code(operator)} {entry.headline}"


def _fenced(text: str, language: str = "text") -> str:
    return fenced("\n".join(map(printable, text.strip().split("\n"))), language)
