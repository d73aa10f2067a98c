"""Says of each finding whether `fix` mends it."""

from collections.abc import Callable
from dataclasses import replace

from rocmfix.diagnose.explain import Located
from rocmfix.findings import Exactness
from rocmfix.passes.draft import Draft
from rocmfix.passes.repair.candidates import candidates
from rocmfix.rules import registry


def estimate_repairs(draft: Draft) -> Draft:
    """A rewrite that accepts the node is taken at its word, until a plan with repairs knows better."""
    known: dict[object, Exactness | None] = {}

    def estimate(located: Located) -> Exactness | None:
        finding, facts, index = located.finding, located.facts, located.index
        if facts is None or index is None or not is_for_fix(located):
            return finding.fix
        rule = registry.BY_CODE[finding.code]
        if rule.mended_by_freezing or rule.mended_by_barriers:
            return "exact"
        node, fixed = facts.model.nodes[index], facts.dependence.fixed
        kind = (finding.code, node.op_type, str(finding.attributes), tuple(name in fixed for name in node.input))
        if kind not in known:
            group = located.fault.group if located.fault else ()
            likely = [each for each in candidates(facts, index, finding.code, group=group)[0] if not each.is_unlikely]
            known[kind] = None if not likely else "approximate" if likely[0].patch.caveat else "exact"
        return known[kind]

    return marked(draft, estimate)


def is_for_fix(located: Located) -> bool:
    """Whether it is a fault of MIGraphX, which `fix` would set to work on."""
    finding, fault = located.finding, located.fault
    is_fault = finding.severity == "error" or (fault is not None and fault.excuse != "drift")
    return is_fault and located.facts is not None and finding.cause not in ("model", "sizes")


def marked(draft: Draft, fix_of: Callable[[Located], Exactness | None]) -> Draft:
    """A fault without a repair gets the advice on exporting, unless it has other advice."""

    def mark(located: Located) -> Located:
        finding = located.finding
        if not finding.fix and not is_for_fix(located):
            return located
        fix, at_export = fix_of(located), registry.BY_CODE[finding.code].sections["At export"]
        advice = finding.advice if finding.advice not in (None, "", at_export) else None if fix else at_export
        return replace(located, finding=replace(finding, fix=fix, advice=advice))

    return draft.recording(located=tuple(map(mark, draft.record.located)))
