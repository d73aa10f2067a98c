"""Runs a command in memory before a report suggests it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from rocmfix.context import Context
from rocmfix.errors import InputError, UnavailableError
from rocmfix.findings import Finding, NextStep, NodeRef
from rocmfix.graph import protos
from rocmfix.graph.interval import Interval
from rocmfix.inputs import sizes
from rocmfix.inputs.request import Request
from rocmfix.passes.draft import Draft
from rocmfix.pipeline import next_steps
from rocmfix.pipeline.decide import decide

QUICK_MODE = "not tried in the quick mode"
_MOST_COMPILED_NODES = 100


class Plan(Protocol):
    """A command with its own options."""

    @property
    def command(self) -> str: ...
    @property
    def flags(self) -> list[str]: ...
    def run(self, context: Context, request: Request) -> Draft: ...


@dataclass(frozen=True, kw_only=True)
class Trial:
    untried: str | None = None
    """Why nothing is known of it."""
    passes: bool = False
    is_sound: bool = False
    """Whether it has a verified model to write, even if errors remain."""
    is_approximate: bool = False
    findings: Sequence[Finding] = ()
    repaired: frozenset[NodeRef | None] = frozenset()
    provable_ranges: Mapping[str, Interval] | None = None
    """Set where it could not prove the model right. It is empty if no ranges would help."""

    @property
    def errors(self) -> list[Finding]:
        return [each for each in self.findings if each.severity == "error"]

    def mends(self, finding: Finding, before: Sequence[Finding]) -> bool:
        """`before` are the findings that led to the trial."""
        is_error = finding.severity == "error"
        if self.passes and is_error:
            return True
        left = self.errors if is_error else self.findings
        if not self.is_sound or finding.node is None or any(finding.node in (each.node, *each.group) for each in left):
            return False
        # Without a repair of its own, it may only have turned into an error somewhere else.
        has_repair = not self.repaired.isdisjoint((finding.node, *finding.node.parents, *finding.group))
        return has_repair or {each.node for each in self.errors} <= {each.node for each in before if each.node}


class Trials:
    """The commands that one report considers, on one model at one set of sizes. Each runs once at most."""

    def __init__(self, context: Context, request: Request, shapes: sizes.Shapes, untried: str | None = None) -> None:
        self.context, self.request, self.shapes, self._untried = context, request, shapes, untried
        self._done: dict[tuple[str, ...], Trial] = {}

    def of(self, plan: Plan) -> Trial:
        words = (plan.command, *plan.flags)
        if words not in self._done:
            untried = self._untried or self._obstacle()
            self._done[words] = Trial(untried=untried) if untried else self._run(plan)
        return self._done[words]

    def step(self, reason: str, plan: Plan, extra: Sequence[str] = ()) -> list[NextStep]:
        """`extra` are flags that only decide what is written."""
        untried = self.of(plan).untried
        reason += f" ({untried}):" if untried else ":"
        return next_steps.step(self.request, reason, plan.command, self.shapes, [*plan.flags, *extra])

    def step_if_it_passes(self, reason: str, plan: Plan) -> list[NextStep]:
        trial = self.of(plan)
        return self.step(reason, plan) if trial.passes or trial.untried else []

    def _obstacle(self) -> str | None:
        engine = self.context.engine
        if engine is None:
            return "not tried without MIGraphX"
        nodes = sum(1 for _ in protos.all_nodes(self.request.model.proto.graph))
        is_costly = engine.target.optimizes and nodes > _MOST_COMPILED_NODES
        return "not tried, since a model of this size is slow to compile" if is_costly else None

    def _run(self, plan: Plan) -> Trial:
        context, request = self.context, self.request
        context.settings.progress(f"trying `rocmfix {plan.command}` before suggesting it")
        try:
            draft = plan.run(context, replace(request, sizes=sizes.resolve(request.model, self.shapes, {})))
        except InputError:
            return Trial()
        except UnavailableError as error:
            return Trial(untried=f"not tried to the end: {error}")
        finally:
            context.take(None)  # a pass that stopped may have left work with a child
        decision = decide(draft, context)
        if decision.verdict == "unknown" and draft.baseline and draft.inconclusive:
            return Trial(untried=f"not tried to the end: {draft.inconclusive}")
        is_verified = is_sound(draft) and draft.status("verify") != "skipped" and draft.status("repair") != "skipped"
        return Trial(
            passes=decision.verdict == "pass" and is_verified,
            is_sound=is_verified and decision.verdict != "unknown",
            is_approximate=draft.is_approximate,
            findings=decision.findings,
            repaired=frozenset(change.node for change in draft.changes),
            provable_ranges=draft.provable_ranges,
        )


def is_sound(draft: Draft) -> bool:
    return not draft.is_refused and draft.status("verify") != "failed"
