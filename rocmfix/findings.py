"""The plain result types behind every report format and the Python API. Field names are the JSON keys."""

from __future__ import annotations

import dataclasses
import math
from dataclasses import dataclass, field
from typing import Any, Literal

SCHEMA_VERSION = 1
_MOST_REPEATED_PARENTS = 4
"""In JSON, each of a node's parents lists its own parents too, unless there are more than this."""

Verdict = Literal["pass", "fail", "unknown"]
Severity = Literal["error", "warning"]
Evidence = Literal["observed", "predicted"]
Exactness = Literal["exact", "approximate"]
Cause = Literal["migraphx", "model", "sizes", "unknown"]
Float32Reason = Literal[
    "overflow", "underflow", "constant", "integers", "rounding", "operator", "untested", "target", "region"
]
HostCause = Literal["fault", "size", "unbounded", "random", "type", "copies", "rejected", "dropped"]
Dim = int | str | None
"""A size, the name of an open dimension, or None for an open one with no name."""


@dataclass(frozen=True, kw_only=True)
class NodeRef:
    """A node of the user's own file."""

    name: str
    """For a node of the main graph that has none, the name of its first output."""
    op_type: str
    index: int
    """Position in its own graph, from 0."""
    parents: tuple[NodeRef, ...] = ()
    """The If, Loop, Scan or function nodes around it, outermost first."""
    domain: str = ""
    source: str | None = None
    """The line of PyTorch code that made it, where the exporter recorded one."""

    def __hash__(self) -> int:
        # Each parent holds those before it, so a walk over all of them doubles with each level.
        return hash((self.name, self.op_type, self.index, len(self.parents)))


@dataclass(frozen=True, kw_only=True)
class TensorInfo:
    name: str
    dtype: str | None = None
    shape: tuple[Dim, ...] | None = None
    producer: str | None = None
    """The producing node, as in "Shape '/Shape_1'", or "model input" or "constant"."""
    note: str | None = None


@dataclass(frozen=True, kw_only=True)
class ValuePair:
    index: tuple[int, ...]
    got: float
    expected: float


@dataclass(frozen=True, kw_only=True)
class Difference:
    """How MIGraphX's result for one tensor departs from the reference's."""

    tensor: str
    kind: Literal["values", "shape", "dtype", "missing", "dynamic"]
    summary: str
    max_abs: float | None = None
    examples: tuple[ValuePair, ...] = ()


@dataclass(frozen=True, kw_only=True)
class NearbyNode:
    """A node close to a blamed one. Edges are the tensor names that nodes share."""

    name: str
    op_type: str
    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]
    blamed: bool = False


@dataclass(frozen=True, kw_only=True)
class Finding:
    code: str
    severity: Severity
    evidence: Evidence
    stage: str
    node: NodeRef | None
    message: str
    """Why it happens, in a sentence or two."""
    headline: str = ""
    """What happens, with the node as its subject ("does not parse"); a whole sentence when `node` is None."""
    migraphx_error: str | None = None
    fix: Exactness | None = None
    """Whether `rocmfix fix` has a repair for it, and of which sort."""
    cause: Cause = "unknown"
    advice: str | None = None
    attributes: dict[str, str] = field(default_factory=dict)
    inputs: tuple[TensorInfo, ...] = ()
    difference: Difference | None = None
    nearby: tuple[NearbyNode, ...] = ()
    group: tuple[NodeRef, ...] = ()
    """For a fault that takes several nodes: the fewest that were found to show it, this one included."""
    compiler_pass: str | None = None
    """The MIGraphX pass that failed. The simulator tells, and so does a card from ROCm 7.2."""
    mended_in: str | None = None
    """With --rocm: the first release without this fault, if the named one is that or later."""


@dataclass(frozen=True, kw_only=True)
class Stage:
    name: str
    status: Literal["passed", "failed", "skipped"]
    seconds: float | None = None
    reason: str | None = None


@dataclass(frozen=True, kw_only=True)
class MigraphxInfo:
    version: str | None
    target: str
    backend: str = "c"
    path: str = ""
    found_by: str = ""
    target_reason: str | None = None
    """Why `auto` did not take the GPU."""
    gpu_tested: bool = False
    arch: str | None = None
    """The architecture that was simulated."""
    provider: str | None = None
    """With `--via onnxruntime`: the package that has the provider, and its version."""
    provider_python: str | None = None


@dataclass(frozen=True, kw_only=True)
class ModelInfo:
    path: str
    nodes: int = 0
    opset: int | None = None
    bytes: int = 0
    inputs: tuple[TensorInfo, ...] = ()
    outputs: tuple[TensorInfo, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Coverage:
    """How many nodes had their numbers compared. `covered` includes `cut_down`."""

    nodes: int
    covered: int
    cut_down: int = 0
    """Tested on a smaller piece with the same attributes."""
    whole_model: bool = False


@dataclass(frozen=True, kw_only=True)
class Change:
    """One repair that was kept."""

    node: NodeRef | None
    rule: str
    description: str
    exactness: Exactness
    max_abs_difference: float | None = None
    nodes_added: int = 0
    constant_bytes_added: int = 0
    arithmetic_ratio: float | None = None
    """That of the new nodes over that of the nodes which they replace. The rest of the model does not count."""
    kernels_added: int | None = None
    """For a barrier in the GPU pipeline. It is an upper bound where the nodes did not compile before."""


@dataclass(frozen=True, kw_only=True)
class Float32Node:
    """A node that `--fp16` kept in float32."""

    node: NodeRef
    reason: Float32Reason
    """Its values do not fit (overflow, underflow), it reads a constant that does not, it counts (integers), it moves
    the outputs too far (rounding), it has no float16 form (operator), no input reaches it (untested), MIGraphX got it
    wrong (target), or it saves casts (region)."""
    detail: str


@dataclass(frozen=True, kw_only=True)
class HalfPrecision:
    """What `--fp16` made. The errors are against the original: on the sample, or in any run of a package."""

    share: float
    """The part of the arithmetic that is done in float16, from 0 to 1."""
    relative_error: float
    """The L2 norm of the error over that of the output, for the worst float output."""
    max_abs_difference: float
    changed_integers: float
    """The part of an integer or boolean output that differs, from 0 to 1, for the worst one. A close choice can tip."""
    inputs_on_target: int
    """How many inputs the whole model ran on, on the target. With 0, the errors are those of emulated rounding."""
    float32_nodes: tuple[Float32Node, ...] = ()


@dataclass(frozen=True, kw_only=True)
class HostNode:
    """Why a node of a package is on the host."""

    node: NodeRef
    cause: HostCause
    """It has no exact repair (fault), data decides a size, it cannot be padded (unbounded), it is random, MIGraphX
    lacks a type, or the copies would cost more than the node."""
    detail: str
    code: str | None = None
    """The rule that explains MIGraphX's fault."""
    because_of: NodeRef | None = None
    """For a node that ONNX Runtime's provider drops: the rejected node that made it do so."""


@dataclass(frozen=True, kw_only=True)
class Part:
    """One program of a package."""

    file: str
    device: Literal["migraphx", "host"]
    nodes: int
    share: float
    """Its part of the profile's arithmetic, from 0 to 1."""
    inputs: tuple[TensorInfo, ...] = ()
    outputs: tuple[TensorInfo, ...] = ()
    host_nodes: tuple[HostNode, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Profile:
    """The parts of a package for one set of sizes, in the order that they run."""

    sizes: str
    migraphx_share: float
    parts: tuple[Part, ...]
    waste: float = 1
    """How many times the arithmetic that its input needs a run does at worst, because of padding. An estimate."""
    worst_at: str | None = None
    """The sizes of that run."""


@dataclass(frozen=True, kw_only=True)
class ProviderUse:
    """What ONNX Runtime's MIGraphX provider did in one session."""

    partitions: int
    compiles: int
    compiles_again: bool | None
    """Whether an input of another size starts a compile. None where no other size was run."""


@dataclass(frozen=True, kw_only=True)
class ChosenSize:
    name: str
    """A dimension's name, an axis such as "x[2]", or "--max-length"."""
    size: str
    """As a flag takes it, such as "3" or "32..640:32"."""
    reason: str


@dataclass(frozen=True, kw_only=True)
class ChosenSizes:
    sizes: tuple[ChosenSize, ...]
    flags: str
    """Added to the command, they say the same. Quoted for a POSIX shell."""


@dataclass(frozen=True, kw_only=True)
class NextStep:
    reason: str
    command: str
    """Quoted for a POSIX shell."""


@dataclass(frozen=True, kw_only=True)
class WrittenFile:
    path: str
    role: Literal["model", "weights", "tail", "mxr", "bundle", "package", "outputs"]
    contents: tuple[str, ...] = ()
    """For a bundle, what went in."""


@dataclass(frozen=True, kw_only=True)
class Report:
    """The result of one command on one model or package."""

    command: str
    verdict: Verdict
    exit_status: int
    model: ModelInfo
    summary: str = ""
    """The outcome in one sentence."""
    migraphx: MigraphxInfo | None = None
    stages: tuple[Stage, ...] = ()
    findings: tuple[Finding, ...] = ()
    coverage: Coverage | None = None
    result: ModelInfo | None = None
    """The model after `freeze` or `fix`."""
    max_abs_difference: float | None = None
    """Between the result and the original, on the reference."""
    half_precision: HalfPrecision | None = None
    changes: tuple[Change, ...] = ()
    written: tuple[WrittenFile, ...] = ()
    notes: tuple[str, ...] = ()
    next_steps: tuple[NextStep, ...] = ()
    error: str | None = None
    """Why the model could not be read, when it is one of several."""
    usage: str | None = None
    """For a bounded model: the lines of NumPy that pad the inputs, call it and crop the outputs."""
    profiles: tuple[Profile, ...] = ()
    migraphx_share: float | None = None
    """The part of the arithmetic that MIGraphX does, from 0 to 1: in this run, or in a package's worst profile."""
    waste: float | None = None
    """How many times the needed arithmetic is done, because of padding: in this run, or in a package's worst."""
    variant: str | None = None
    """The sizes that it is about, such as "batch=4", when it is one of several for a list in --dim."""
    chosen_sizes: ChosenSizes | None = None
    """For the sizes that were left open: what `deploy` chose, or after `check`, what it would choose."""
    provider: ProviderUse | None = None
    """With `--via onnxruntime`. For `deploy`, it is about the file that was written."""

    @property
    def errors(self) -> tuple[Finding, ...]:
        return tuple(finding for finding in self.findings if finding.severity == "error")

    @property
    def reports(self) -> tuple[Report, ...]:
        """One for each model and size. Where there is only one, it is this report."""
        return (self,)

    def to_dict(self) -> dict[str, Any]:
        """The JSON report."""
        return {"schema_version": SCHEMA_VERSION, **plain(self)}


def plain(value: Any) -> Any:
    """Result types as JSON data. JSON has no NaN or infinity, so those become strings."""
    if isinstance(value, NodeRef) and len(value.parents) > _MOST_REPEATED_PARENTS:
        value = dataclasses.replace(value, parents=tuple(dataclasses.replace(p, parents=()) for p in value.parents))
    if dataclasses.is_dataclass(value):
        return {each.name: plain(getattr(value, each.name)) for each in dataclasses.fields(value)}
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    return value
