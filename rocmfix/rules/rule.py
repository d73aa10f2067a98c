"""What a rule is made of."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from rocmfix.findings import Difference, Severity
from rocmfix.rules.builder import Builder, Value
from rocmfix.rules.site import Site
from rocmfix.runners.migraphx import releases
from rocmfix.runners.migraphx.outcome import Failure

Replacement = Value | Sequence[Value | None] | Mapping[str, Value]
"""The node's outputs in order (None where nothing reads one), or, for several nodes, their tensors by name."""
Rewrite = Callable[[Site, Builder], Replacement]


@dataclass(frozen=True)
class Symptom:
    """What MIGraphX did with a blamed node: a failure, a difference, or a difference that made a later node fail."""

    site: Site
    failure: Failure | None
    difference: Difference | None
    group: tuple[Site, ...] = ()
    """In graph order, the nodes that it takes to show the fault. Empty where one is enough."""
    in_gpu_pipeline: bool = False

    @property
    def said(self) -> str:
        return self.failure.text if self.failure else ""

    @property
    def is_unknown(self) -> bool:
        """The parser has no operator of that name."""
        return "Unknown operator" in self.said

    def differs_in(self, kind: str) -> bool:
        return self.difference is not None and self.difference.kind == kind


Detector = Callable[[Symptom], str | None]


@dataclass(frozen=True)
class Deployment:
    """The machine that a prediction is for."""

    release: str | None = None
    """A ROCm release such as "6.2", when the user names one."""
    gpu_pipeline_seen: bool = False
    """The model was tried in the GPU pipeline, so what that does needs no predicting."""
    release_here: str | None = None
    """That of the MIGraphX that is asked."""
    prefers_loops: bool = False
    """For a package. MIGraphX loads a saved Loop wrongly and the provider takes none, so a plain file avoids them."""

    def is_before(self, first: str) -> bool:
        """False where the user names no release."""
        return self.release is not None and not releases.is_at_least(self.release, first)


@dataclass(frozen=True)
class Mend:
    """A ROCm release whose source no longer has the fault, or one form of it."""

    release: str
    what: str = "it"
    """For the rule's page: "cubic mode"."""
    covers: Callable[[Site], bool] = lambda _site: True


@dataclass(frozen=True)
class Repair:
    """A rewrite. It is tried on any blamed node of these operators, whichever rule explained the fault."""

    ops: Collection[str] | None
    """None for any operator."""
    rewrite: Rewrite
    description: str
    """What it does, for the report: "gather and weight along each axis"."""
    speculative: bool = False
    """It accepts many nodes that it does not help, so only a trial tells."""
    exposes: bool = False
    """It leaves the user's own nodes in the open, so MIGraphX judges them in the whole model, each under its name."""
    is_precaution: bool = False
    """It is also made wherever the problem is predicted, because a run that passes does not rule it out."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Rule:
    code: str
    title: str
    what: str
    why: str
    releases: str
    mend: Mend | None = None
    at_export: str
    """How to mend it at export. Also the advice for a node that `fix` leaves."""
    with_rocmfix: str
    detect: Detector | None = None
    """The finding's message if the symptom is this problem."""
    predict: Callable[[Site, Deployment], str | None] | None = None
    """The message for a problem that was not seen here, but is expected on the deployment machine."""
    predicted_severity: Severity = "warning"
    certain_headline: str | None = None
    """Makes the prediction an error on every target, with this headline. It is for a fault that no run can show."""
    log_pattern: str | None = None
    """A regular expression for MIGraphX's words, to recognise the problem in a log from another machine."""
    repairs: tuple[Repair, ...] = ()
    only_precautions: tuple[Repair, ...] = ()
    """Precautions that are not tried on a blamed node."""
    needs_precaution: Callable[[Site], str | None] | None = None
    """Why precautions are made at a node where the problem is too unlikely, or too small, for a warning."""
    only_slows: bool = False
    """The results are right either way, so a prediction that its precautions leave is still only a warning."""
    mended_by_freezing: bool = False
    mended_by_barriers: bool = False
    """The search that needs no rule mends it."""
    is_sure_on_a_gpu: bool = False
    """A GPU target would show the predicted pattern's fault. Its precautions are made there too, to spare a compile."""
    spans_nodes: bool = False
    """It is about a pattern of nodes, so it is asked about each node of a group that fails only together."""

    @cached_property
    def precautions(self) -> tuple[Repair, ...]:
        return (*(each for each in self.repairs if each.is_precaution), *self.only_precautions)

    @property
    def must_be_prevented(self) -> bool:
        return bool(self.precautions) and not self.only_slows

    @property
    def sections(self) -> dict[str, str]:
        mended = f"ROCm {self.mend.release} mends {self.mend.what}." if self.mend else ""
        sections = {
            "What happens": self.what,
            "Why": self.why,
            "Releases": f"{self.releases} {mended}",
            "At export": self.at_export,
            "With rocmfix": self.with_rocmfix,
        }
        return {heading: " ".join(text.split()) for heading, text in sections.items()}

    @property
    def page(self) -> str:
        body = (f"**{heading}.** {text}" for heading, text in self.sections.items())
        return "\n\n".join([f"## {self.code}", self.title, *body]) + "\n"
