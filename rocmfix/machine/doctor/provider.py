"""The ONNX Runtime of one Python, and whether it has the MIGraphX provider."""

from collections.abc import Iterator
from dataclasses import dataclass

from rocmfix.machine.doctor.environment import without_names
from rocmfix.machine.doctor.faults import SetupProblem
from rocmfix.runners.provider.finding import FoundRuntime


@dataclass(frozen=True, kw_only=True)
class ListedRuntime:
    python: str
    version: str | None
    packages: dict[str, str]
    has_provider: bool
    migraphx: str | None
    """The library that the provider loads."""
    problem: str | None
    """Why the provider does not start."""


def listed(found: FoundRuntime) -> ListedRuntime | None:
    if not found.packages and found.version is None:
        return None
    return ListedRuntime(
        python=without_names(found.python),
        version=found.version,
        packages=found.packages,
        has_provider=found.has_provider,
        migraphx=found.migraphx and without_names(found.migraphx),
        problem=without_names(found.complaint) if found.has_provider and not found.migraphx else None,
    )


def runtime_faults(found: FoundRuntime) -> Iterator[SetupProblem]:
    if found.damage:
        uninstall = f"{without_names(found.python)} -m pip uninstall {' '.join(found.packages)}"
        remedy = (
            f"Run `{uninstall}`, and install only the one that the application needs. "
            "Give rocmfix an environment of its own, with pipx or uv."
        )
        message = without_names(found.damage)
        yield SetupProblem("onnxruntime-damaged", "warning" if found.has_provider else "error", message, remedy)
