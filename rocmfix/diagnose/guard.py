"""Keeps a bug in one rule from being blamed on the model, and from stopping the other rules."""

import contextlib
import os
import traceback
from collections.abc import Callable, Iterator
from contextvars import ContextVar

from rocmfix.diagnose.validate import objections, why_invalid
from rocmfix.errors import RocmfixError
from rocmfix.findings import Finding
from rocmfix.rules.builder import Refusal
from rocmfix.rules.general import unexplained
from rocmfix.rules.rule import Rule
from rocmfix.rules.site import GraphFacts, Site
from rocmfix.runners.reference.reference import Trace

_crashes: ContextVar[dict[Rule, Finding]] = ContextVar("crashes")


@contextlib.contextmanager
def collecting_crashes() -> Iterator[dict[Rule, Finding]]:
    """Each rule that crashes within this block gets one finding. Outside any such block, its exception goes up."""
    token = _crashes.set({})
    try:
        yield _crashes.get()
    finally:
        _crashes.reset(token)


@contextlib.contextmanager
def guard(rule: Rule, facts: GraphFacts, index: int) -> Iterator[None]:
    """Wraps one call into a rule. A refusal is no crash, so it goes up."""
    try:
        yield
    except (Refusal, RocmfixError):
        raise
    except Exception as error:
        if not _is_malformed(facts, index):
            record_crash(rule, facts, index, error)


def ask_rule(rule: Rule, site: Site, question: Callable[..., str | None] | None, *arguments: object) -> str | None:
    """A rule that refuses or crashes has nothing to say. It is asked of every node, so the usual path is short."""
    try:
        return question(*arguments) if question else None
    except Exception:
        with contextlib.suppress(Refusal), guard(rule, site.facts, site.index):
            raise
        return None


def record_crash(rule: Rule, facts: GraphFacts, index: int, error: Exception) -> None:
    crashes = _crashes.get(None)
    if crashes is None:
        raise error
    if os.environ.get("ROCMFIX_DEBUG"):
        traceback.print_exception(error)
    crashes[rule] = Finding(
        code=unexplained.RULE_CRASHED.code,
        severity="warning",
        evidence="observed",
        stage="validate",
        node=None,
        headline="A rule of rocmfix crashed",
        message=f"The rule {rule.code} raised {error!r} on a {facts.model.nodes[index].op_type} node. "
        "This is a fault in rocmfix itself, not in the model. The other rules were applied.",
        advice="Please report it, with the output of the same command under ROCMFIX_DEBUG=1.",
    )


def _is_malformed(facts: GraphFacts, index: int) -> bool:
    """A rule may trust its operator's schema."""
    trace = facts.values if isinstance(facts.values, Trace) else None
    is_refused = trace and index in trace.errors and (trace.errors[index].rejected or why_invalid(trace, index))
    return bool(is_refused) or any(each.index == index for each in objections(facts.model))
