"""The strategy for a target that fuses nodes. A compile is the cost there, so the outputs decide whether to search."""

from collections.abc import Sequence
from dataclasses import replace

from rocmfix.compare.comparator import Agreement, Comparison
from rocmfix.diagnose.decisions import among_decisions, behind_decisions
from rocmfix.diagnose.deleted_pairs import deleted_pair, wrong_numbers
from rocmfix.diagnose.fused import WINDOW_NODES, FusedSearch
from rocmfix.diagnose.latent import SeenOnInput, in_domain, wrong_outputs
from rocmfix.diagnose.ledger import Ledger
from rocmfix.diagnose.prober import Prober
from rocmfix.diagnose.whole import malformed_outputs
from rocmfix.runners.migraphx.outcome import Output
from rocmfix.verify.sample import Sample


class ByFusion:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger

    def pieces(self) -> FusedSearch:
        return FusedSearch(self._ledger.prober, has_run=False)

    def is_worth_locating(self, comparison: Comparison) -> bool:
        if len(self._ledger.trace.model.nodes) == 1:
            return comparison.agreement is not Agreement.EQUAL
        return comparison.is_different

    def locate_difference(self, outputs: Sequence[Output], comparison: Comparison) -> None:
        ledger = self._ledger
        ledger.add(wrong_numbers(ledger.prober, outputs))
        if not ledger.errors:
            ledger.add(malformed_outputs(ledger.prober, outputs))

    def find_masked(self) -> None:
        ledger = self._ledger
        pairs = deleted_pair(ledger.prober, counts_rounding=ledger.harness.certifies)
        ledger.add(replace(fault, excuse="masked") for fault in pairs)
        ledger.add(behind_decisions(ledger.prober))

    def find_hidden_by_equal_values(self) -> None:
        """Not here: each node that selects would cost a compile."""

    def expect(self, samples: Sequence[Sample]) -> None:
        """The whole model has been run on them already."""

    def try_input(self, prober: Prober, sample: Sample) -> SeenOnInput:
        wrong = wrong_outputs(prober, sample)
        if wrong is None:
            return SeenOnInput([])
        prober = in_domain(prober, sample, self._ledger.trace)
        if len(prober.model.nodes) > WINDOW_NODES and wrong.is_within_noise():
            return SeenOnInput(list(among_decisions(prober)), wrong)
        return SeenOnInput(list(wrong_numbers(prober, wrong.outputs)), wrong)
