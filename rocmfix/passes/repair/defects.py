"""Which nodes need a repair: those that were seen to fail, and those that a rule expects to."""

from dataclasses import dataclass, replace

from rocmfix.diagnose.examine import Diagnosis
from rocmfix.diagnose.explain import classify
from rocmfix.diagnose.fault import Fault
from rocmfix.diagnose.harness import Harness
from rocmfix.diagnose.predict import predictions
from rocmfix.rules.general import unexplained
from rocmfix.rules.integers._stretch import has_moved
from rocmfix.rules.rule import Deployment, Rule
from rocmfix.rules.site import GraphFacts


@dataclass(frozen=True)
class Defect:
    index: int
    rule: Rule
    fault: Fault | None = None
    """None where it is only predicted."""

    @property
    def is_error(self) -> bool:
        return self.fault is None or not self.fault.excuse

    @property
    def group(self) -> list[int]:
        return self.fault.group if self.fault else []


def find_defects(facts: GraphFacts, diagnosis: Diagnosis, deployment: Deployment) -> list[Defect]:
    """One for each node, in graph order."""
    found: dict[int, Defect] = {}
    for index in range(len(facts.model.nodes)):
        for _, _, rule, _ in predictions(facts, deployment, range(index, index + 1)):
            if rule.must_be_prevented or (rule.predicted_severity == "error" and deployment.release):
                found[index] = Defect(index, rule)
    for fault in diagnosis.faults:
        is_drift = fault.excuse == "drift" or fault.is_excessive_drift
        if fault.index is not None and not is_drift and not (fault.excuse and fault.index in found):
            own = facts if fault.trace is facts.values else GraphFacts(facts.model, fault.trace)
            found[fault.index] = Defect(fault.index, classify(fault, own).rule, fault)
    return [found[index] for index in sorted(found)]


def without_excuses(facts: GraphFacts, diagnosis: Diagnosis) -> Diagnosis:
    """For the user's own nodes. A repair may compute what it then throws away, so there only its results count."""

    def is_users_own(fault: Fault) -> bool:
        if fault.index is None or fault.is_rounding:
            return False
        site = facts.site(fault.index)
        return facts.model.origin(fault.index).op_type == site.op_type and not has_moved(site)

    faults = (fault.unexcused() if is_users_own(fault) else fault for fault in diagnosis.faults)
    return replace(diagnosis, faults=tuple(faults))


def is_dead_end(harness: Harness, fault: Fault) -> bool:
    """Where each try builds kernels, a fault inside a repair is worth a rewrite only if a rule explains it."""
    if not harness.target.optimizes or fault.stage == "parse":
        return False
    return any(classify(each, GraphFacts(each.model, each.trace)).rule in unexplained.RULES for each in fault.leaves())
