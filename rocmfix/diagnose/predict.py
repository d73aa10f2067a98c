"""What the rules expect on the deployment machine."""

from collections.abc import Iterator, Sequence

from rocmfix.diagnose.explain import Located
from rocmfix.diagnose.guard import ask_rule
from rocmfix.findings import Finding
from rocmfix.graph import protos
from rocmfix.graph.describe import node_details
from rocmfix.rules import registry
from rocmfix.rules.general import gpu_precision
from rocmfix.rules.integers._stretch import has_moved
from rocmfix.rules.ranges.bodies import facts_of_bodies
from rocmfix.rules.rule import Deployment, Rule
from rocmfix.rules.site import GraphFacts, Site
from rocmfix.runners.migraphx import releases

Prediction = tuple[GraphFacts, int, Rule, str]


def is_mended(rule: Rule, site: Site, release: str | None) -> bool:
    """Whether that release no longer has the rule's fault at this node."""
    mend = rule.mend
    if mend is None or release is None or not releases.is_at_least(release, mend.release):
        return False
    return ask_rule(rule, site, lambda: mend.release if mend.covers(site) else None) is not None


def predictions(
    facts: GraphFacts, deployment: Deployment, indices: range | None = None, among: Sequence[Rule] = registry.RULES
) -> Iterator[Prediction]:
    """For the main graph's nodes and those in their bodies."""
    rules, model = [rule for rule in among if rule.predict], facts.model
    for index in range(len(model.nodes)) if indices is None else indices:
        site = facts.site(index)
        # What was moved to int32 keeps arithmetic for the values that do not fit, and that is not meant for a GPU.
        for rule in [each for each in rules if not each.precautions] if has_moved(site) else rules:
            message = ask_rule(rule, site, rule.predict, site, deployment)
            # A precaution is made for every release: it costs little, and the file may go elsewhere.
            if message and (rule.precautions or not is_mended(rule, site, deployment.release)):
                yield facts, index, rule, message
        if any(protos.subgraphs(model.nodes[index])):
            for body in facts_of_bodies(facts, index):
                yield from predictions(body, deployment, among=among)


def predicted_findings(
    facts: GraphFacts, deployment: Deployment, among: Sequence[Rule] = registry.RULES, *, is_repaired: bool = False
) -> Iterator[Located]:
    """Every predicted error, and the first node for each warning. A fault that the repairs left is an error."""
    warned = set()
    for where, index, rule, message in predictions(facts, deployment, among=among):
        if rule.code in warned or (is_repaired and rule is gpu_precision.INTEGERS):
            continue  # the ranges were proven before the repairs, whose own arithmetic needs no proof
        if not is_repaired and is_mended(rule, where.site(index), deployment.release or deployment.release_here):
            continue
        is_refused = rule.predicted_severity == "error" and deployment.release is not None
        is_error = is_refused or rule.certain_headline is not None or (is_repaired and rule.must_be_prevented)
        stage, headline = ("parse", f"will fail on ROCm {deployment.release}") if is_refused else _harm(rule)
        if not is_error:
            warned.add(rule.code)
        finding = Finding(
            code=rule.code,
            severity="error" if is_error else "warning",
            evidence="predicted",
            stage=stage,
            headline=headline,
            message=message,
            cause="migraphx",
            **node_details(where.model, where.values, index),
        )
        yield Located(finding, where, index)


def _harm(rule: Rule) -> tuple[str, str]:
    """The stage and the headline."""
    if rule.only_slows:
        return "compile", "makes the compile for a GPU slow"
    return "run", rule.certain_headline or "may give other results when deployed"
