"""What the rest of rocmfix may ask of a target. No other code looks at a target's name."""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar

if TYPE_CHECKING:
    from rocmfix.graph.cost import Cost
    from rocmfix.runners.migraphx.installs import Install


class Target:
    """The defaults describe a target that compiles a model as a whole and then runs it quickly."""

    name: ClassVar[str]
    """As `--target` and the reports spell it."""
    migraphx_name: ClassVar[str]
    caveat: ClassVar[str] = "CPU; no GPU was tested"
    """What a pass here does not show."""

    call_seconds: ClassVar[float] = 1800
    """The default of `--timeout`."""
    locating_seconds: ClassVar[float] = 3600
    """The default of `--time-limit`."""

    is_slow: ClassVar[bool] = False
    """Whether running is so slow that it has to be planned within `--budget`."""
    optimizes: ClassVar[bool] = True
    """Whether compiling runs the graph optimizer and fuses nodes."""
    is_gpu_pipeline: ClassVar[bool] = False
    """Whether it lowers wide types and builds kernels, as a compile for a card does."""
    is_card: ClassVar[bool] = False
    is_simulated: ClassVar[bool] = False
    """Whether it runs on a MIGraphX of its own, as the card that `--arch` names. What it compiles suits no card."""
    memory_resource: ClassVar[str | None] = "RLIMIT_AS"
    """The resource that holds a job to its share of this machine's memory."""

    arch: str | None = None
    """The architecture that is simulated."""
    notes: tuple[str, ...] = ()
    """What each report on this target has to say."""

    def __init__(self, arch: str | None = None) -> None:
        """Only a simulated target reads `arch`."""

    @property
    def disclaimer(self) -> str:
        """What follows a pass."""
        return "" if self.is_card else f"This was the {self.name} target: no GPU was tested."

    def own_install(self, migraphx: str | None) -> Install:
        """The MIGraphX of a simulated target. Raises NoMigraphxError where it is not installed."""
        raise NotImplementedError

    def hardware(self) -> str:
        """Differs between two cards whose kernels have to be tuned apart."""
        return ""

    def gap(self, status: int | None, log: str) -> str | None:
        """Why a job that exited in this way says nothing about its model."""
        return None

    def seconds(self, cost: Cost) -> float:
        """How long one run takes, where that is long enough to matter."""
        return 0.0

    def driver_words(self, stage: str) -> list[str]:
        """The migraphx-driver command and flags that reach a stage."""
        return [{"compare": "verify"}.get(stage, stage), f"--{self.migraphx_name}"]
