"""What the rules expect on the deployment machine."""

from collections.abc import Iterator

from rocmfix.diagnose.explain import Located
from rocmfix.diagnose.guard import ask_rule
from rocmfix.findings import Finding
from rocmfix.graph import infer, protos
from rocmfix.graph.bodies import bodies
from rocmfix.graph.describe import node_details
from rocmfix.rules import registry
from rocmfix.rules.rule import Deployment, Rule
from rocmfix.rules.site import GraphFacts

Prediction = tuple[GraphFacts, int, Rule, str]


def predictions(facts: GraphFacts, deployment: Deployment, indices: range | None = None) -> Iterator[Prediction]:
    """For the main graph's nodes and those in their bodies."""
    rules, model = [rule for rule in registry.RULES if rule.predict], facts.model
    for index in range(len(model.nodes)) if indices is None else indices:
        site = facts.site(index)
        for rule in rules:
            if message := ask_rule(rule, site, rule.predict, site, deployment):
                yield facts, index, rule, message
        if deployment.release and any(protos.subgraphs(model.nodes[index])):
            for body in bodies(model, facts.values, index):
                yield from predictions(GraphFacts(body.model, infer.infer(body.model)), deployment)


def predicted_findings(facts: GraphFacts, deployment: Deployment) -> Iterator[Located]:
    """Every predicted error, and the first node for each warning."""
    warned = set()
    for where, index, rule, message in predictions(facts, deployment):
        if rule.code in warned:
            continue
        is_refused = rule.predicted_severity == "error" and deployment.release is not None
        is_error = is_refused or rule.certain_headline is not None
        headline = f"will fail on ROCm {deployment.release}" if is_refused else "may give other results when deployed"
        warned |= set() if is_error else {rule.code}
        finding = Finding(
            code=rule.code,
            severity="error" if is_error else "warning",
            evidence="predicted",
            stage="parse" if is_refused else "run",
            headline=rule.certain_headline or headline,
            message=message,
            cause="migraphx",
            **node_details(where.model, where.values, index),
        )
        yield Located(finding, where, index)
