"""What one job on MIGraphX came to."""

from __future__ import annotations

import re
import signal
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal

from rocmfix.graph import shelf

if TYPE_CHECKING:
    from numpy.typing import NDArray

_SIGNAL_MEANINGS = {
    "SIGSEGV": "a read or write out of bounds, often from an index, size or attribute that MIGraphX does not check",
    "SIGBUS": "a read past the end of a mapped file or buffer",
    "SIGILL": "an instruction that this CPU lacks (a build for newer CPUs), or a trap after a failed internal check",
    "SIGFPE": "an integer division by zero, often from an empty tensor or a stride or size of 0",
    "SIGABRT": "a failed assertion, an uncaught exception or a corrupted heap",
    "SIGKILL": "the kernel ending a process that ran out of memory",
}
_ERROR_PREFIX = re.compile(r"(?:MIGraphX Error: |\w+: Error: |what\(\):\s+)(.*)", re.DOTALL)
_LOCATION = re.compile(r"^\S+\.(?:[ch]pp|h|cc|inl):\d+: ")
_ASSERTION = re.compile(r"(\S+:\d+): .*(Assertion .* failed)")
# The C library's own assertions, in its .c files, are in every build. MIGraphX validates after a pass only with its on.
_DEBUG_CHECK = re.compile(r"\S+(?<!\.c):\d+: (?:Assertion .* failed|validate_pass: )")
_GPU_FAULT = re.compile(r"Memory access fault.*|HW Exception by GPU.*|.*\bHSA_STATUS_ERROR_\w+.*")
# The simulator marks the kernel compiler's message. On a card MIGraphX prints the compiler's log as it is.
_MARKED_KERNEL_ERROR = re.compile(r"ROCMFIX-SIM-KERNEL-ERROR: (.*)")
_COMPILER_ERROR = re.compile(r"^(?:\S+: )?(?:fatal )?error: .*", re.MULTILINE)
_NO_KERNEL = re.compile(r"bad_alloc|basic_string|No valid tuned compilation|hiprtc")
_OUT_OF_MEMORY = re.compile(r"bad_alloc|[Oo]ut of memory|Cannot allocate memory|Resource temporarily unavailable")
# The C library's words for errors of the system, and MIGraphX's for a file, a compiler or a card that fails it.
_MACHINES_TROUBLE = re.compile(
    r"No space left|quota exceeded|Permission denied|Read-only file|Too many open files|Input/output error"
    r"|[Oo]ut of memory|Cannot allocate memory|Failure opening file|Error (?:reading|writing) file|Killed"
    r"|Dynamic loading|No device|hipError|/hip\.cpp:|/context\.hpp:|HSA_STATUS_ERROR|HW Exception"
)
# From MIGraphX 2.16, each line of its own and of the kernel compiler's log has a colour, a time, a level and a place.
_LOGGER_MARKS = re.compile(r"\x1b\[[0-9;]*m|[0-9-]{10} [0-9:.]{15} \[[A-Z]{4,5}\] \[[^\]\n]*:[0-9]+\] ")
# From ROCm 7.2. Each pass around the one that failed repeats it.
_FAILED_PASS = re.compile(r"^Error ((?:gpu::)?\w+): ", re.MULTILINE)
_COMPILER_FOLDER = re.compile(r"\S*/comgr-[^/\s]+/(?:include/|input/)?(?:\./)?")


@dataclass(frozen=True)
class Failure:
    stage: str
    kind: Literal["exception", "crash", "hang", "memory"]
    text: str
    """MIGraphX's own words with their source location, or a description where it said nothing."""
    signal: str | None = None
    log: str = ""
    compiler_pass: str | None = None
    """The innermost MIGraphX pass that was running."""
    cpu_seconds: float = field(default=0.0, compare=False)
    """What the stage had used when it ended."""
    is_kernel_error: bool = False
    """AMD's compiler rejected a kernel that MIGraphX generated, and `text` is the compiler's message."""

    @property
    def is_assertion(self) -> bool:
        """A check that only builds with assertions on make. Debian's has them on, and AMD's have them off."""
        return bool(_DEBUG_CHECK.match(self.text))

    @property
    def is_timeout(self) -> bool:
        """The clock ran out. The simulator can also tell a hang by the work that a pass has done."""
        return self.kind == "hang" and not self.signal

    @property
    def is_the_models(self) -> bool:
        """Whether nothing in it speaks of this machine's time, memory, disk or card."""
        return self.kind in ("exception", "crash") and not _MACHINES_TROUBLE.search(self.log + self.text)

    @property
    def brief(self) -> str:
        """The words without the source location."""
        return _LOCATION.sub("", self.text)

    @property
    def signal_meaning(self) -> str | None:
        return _SIGNAL_MEANINGS.get(self.signal or "")

    @property
    def identity(self) -> tuple[str, ...]:
        """Equal for two sightings of one failure, whatever the sizes and tensor names."""
        if self.is_kernel_error:
            # The quotes and brackets hold types and the kernel's name, and the place moves with the kernel's source.
            message = self.text.partition("error: ")[2] or self.text
            return ("kernel", " ".join(re.sub(r"'[^']*'|\((?:[^()]|\([^()]*\))*\)|\w*[\d_]\w*", "", message).split()))
        if self.kind == "crash" and "Assertion" not in self.text:
            # A corrupted heap shows in other words, and by another signal, from run to run.
            return ("crash",)
        if self.kind in ("hang", "memory"):
            return (self.kind, *([self.compiler_pass] if self.compiler_pass and self.signal == "SIGXCPU" else []))
        words = re.sub(r"\{[^{}]*\}|\"[^\"]*\"|\d+", "", self.brief.splitlines()[0] if self.brief else "")
        return (self.kind, self.text.removesuffix(self.brief), words)


@dataclass(frozen=True)
class Output:
    dtype: str | None
    shape: tuple[int, ...] | None
    """None where MIGraphX made it dynamic."""
    data: bytes | memoryview = b""
    strides: tuple[int, ...] | None = None

    @classmethod
    def described(cls, shape: dict[str, Any], data: bytes = b"") -> Output:
        """From the worker's description of a shape."""
        lens, strides = shape["lens"], shape["strides"]
        dims = None if lens is None else tuple(lens)
        return cls(shape["dtype"], dims, shelf.put_bytes(data), tuple(strides) if strides else None)

    def description(self) -> dict[str, Any]:
        return {"dtype": self.dtype, "lens": self.shape, "strides": self.strides}

    def array(self) -> NDArray[Any] | None:
        """None where MIGraphX returned nothing that can be read. Booleans keep their bytes, which may not be 0 or 1."""
        import ml_dtypes
        import numpy as np

        if self.dtype is None or self.shape is None:
            return None
        dtype = np.dtype(getattr(ml_dtypes, self.dtype, self.dtype))
        if not self.shape or 0 in self.shape:
            return np.zeros(self.shape or (0,), dtype)
        strides = self.strides and tuple(stride * dtype.itemsize for stride in self.strides)
        try:
            return np.ndarray(self.shape, dtype, self.data, strides=strides)
        except (TypeError, ValueError, OverflowError):
            return None


@dataclass(frozen=True)
class Outcome:
    failure: Failure | None = None
    seconds: dict[str, float] = field(default_factory=dict)
    """For each stage that passed."""
    shapes: list[Output] | None = None
    """The outputs as the parser sees them, with no data."""
    outputs: list[Output] | None = None
    kernels: int | None = None
    """How many a GPU program launches."""


def read_failure(
    stage: str, log: str, *, timeout: float | None, signal_number: int | None, running_pass: str | None = None
) -> Failure:
    """Name a failure from how its process ended and what it printed. Only the simulator tells the running pass."""
    log = _LOGGER_MARKS.sub("", log)
    failure = _failure_in(stage, log, timeout, signal_number)
    if stage != "compile":
        return failure
    printed = _FAILED_PASS.search(log)
    return replace(failure, compiler_pass=running_pass or (printed[1] if printed else None))


def _failure_in(stage: str, log: str, timeout: float | None, signal_number: int | None) -> Failure:
    if timeout is not None:
        return Failure(stage, "hang", f"no answer in {timeout:g} s", log=log)
    if stage == "compile" and (rejection := _kernel_error(log)):
        # What MIGraphX does next is undefined: it says std::bad_alloc, or crashes.
        return Failure(stage, "exception", rejection, log=log, is_kernel_error=True)
    if signal_number == signal.SIGXCPU and stage == "compile":
        return Failure(stage, "hang", "the compile does not end", "SIGXCPU", log)
    name = signal_name(signal_number) if signal_number else None
    said = error_text(log)
    if name == "SIGKILL" or _OUT_OF_MEMORY.search(said):
        return Failure(stage, "memory", said or "killed (SIGKILL)", name, log)
    if name:
        return Failure(stage, "crash", said or f"killed by {name}", name, log)
    return Failure(stage, "exception", said or "failed with no message", log=log)


def signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"


def _kernel_error(log: str) -> str | None:
    # Tuning passes over a candidate that does not compile, so an unmarked error need not be what ended the job.
    is_other_failure = _GPU_FAULT.search(log) or (_ERROR_PREFIX.search(log) and not _NO_KERNEL.search(error_text(log)))
    marked, plain = _MARKED_KERNEL_ERROR.search(log), None if is_other_failure else _COMPILER_ERROR.search(log)
    message = marked[1] if marked else plain[0] if plain else ""
    return _COMPILER_FOLDER.sub("", message).strip()[:2000] or None


def error_text(log: str) -> str:
    # ROCm's runtime goes on to say that it could not dump core, and MIGraphX that its next call failed.
    if fault := _GPU_FAULT.search(log):
        return fault[0].strip()[:2000]
    if assertion := _ASSERTION.search(log):
        return f"{assertion[1]}: {assertion[2]}"
    if error := _ERROR_PREFIX.search(log):
        return error[1].partition("terminate called")[0].strip()[:2000]
    lines = [line for line in log.strip().splitlines() if not line.lower().startswith("warning")]
    return lines[-1].strip()[:2000] if lines else ""
