"""The compare stage: holds MIGraphX's numbers on the sample against the reference's, whole or in pieces."""

import math
from collections.abc import Sequence
from dataclasses import replace

from rocmfix.compare.comparator import Comparator, Comparison
from rocmfix.diagnose.by_fusion import ByFusion
from rocmfix.diagnose.by_node import ByNode
from rocmfix.diagnose.half_loss import half_losses
from rocmfix.diagnose.ledger import Ledger
from rocmfix.diagnose.piecewise import Piecewise
from rocmfix.diagnose.whole import malformed_outputs
from rocmfix.findings import Coverage
from rocmfix.runners.migraphx.outcome import Output
from rocmfix.verify.sample import Sample

Strategy = ByNode | ByFusion
"""How wrong numbers are looked for. The two have the same methods, and add what they find to their ledger."""


def compare_in_pieces(ledger: Ledger, strategy: Strategy, parsed_shapes: Sequence[Output] | None) -> None:
    pieces = strategy.pieces()
    ledger.add(pieces)
    if ledger.is_closed:
        return
    ledger.coverage = pieces.coverage
    if count := pieces.coverage.nodes - pieces.coverage.covered:
        cause = "MIGraphX could not finish them here; raise --timeout or ROCMFIX_MEMORY_MB"
        if ledger.trace.errors:
            cause = "the reference cannot run the whole model"
        elif isinstance(pieces, Piecewise) and pieces.is_short_of_budget:
            ledger.budget_needed = max(pieces.budget_needed, math.ceil(ledger.harness.budget * 1.5))
            cause = f"they do not fit in the budget; --budget {ledger.budget_needed:g} covers them"
        ledger.unfinished = f"{count:,} node{' was' if count == 1 else 's were'} not compared, because {cause}"
    if not ledger.errors:
        ledger.add(malformed_outputs(ledger.prober, parsed_shapes))
    ledger.drop_rounding()


def compare_whole(
    ledger: Ledger, strategy: Strategy, outputs: Sequence[Output], comparator: Comparator, others: Sequence[Sample]
) -> bool:
    """Whether the outputs agree so well that no search was made."""
    count = len(ledger.trace.model.nodes)
    ledger.coverage = Coverage(nodes=count, covered=count, whole_model=True)
    comparison = comparator.compare(outputs)
    if not strategy.is_worth_locating(comparison):
        return True
    if comparison.is_different:
        ledger.add(half_losses(ledger.prober, comparison.differences[0], [each.feeds for each in others]))
    strategy.locate_difference(outputs, comparison)
    if ledger.errors:
        ledger.drop_rounding()
    elif ledger.faults:
        _limit_the_excuses(ledger, comparator, comparison)
    elif comparison.is_different:
        ledger.add([ledger.prober.fault(None, difference=comparison.differences[0])])
    return False


def _limit_the_excuses(ledger: Ledger, comparator: Comparator, comparison: Comparison) -> None:
    """Rounding excuses only as much as the model's own noise, and nothing beyond a tolerance that the user set."""
    is_automatic = ledger.harness.tolerance.is_automatic
    if is_automatic and (not comparison.is_different or comparator.is_within_noise_floor(comparison)):
        return
    first = min(ledger.faults, key=lambda fault: fault.index or 0)
    error = replace(first, excuse=None, is_excessive_drift=is_automatic and first.excuse == "drift")
    ledger.faults[ledger.faults.index(first)] = error
