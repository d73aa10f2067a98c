"""How wrong numbers are looked for. That depends on whether the target fuses nodes."""

from collections.abc import Sequence
from typing import Protocol

from rocmfix.compare.comparator import Comparison
from rocmfix.diagnose.by_fusion import ByFusion
from rocmfix.diagnose.by_node import ByNode
from rocmfix.diagnose.fused import FusedSearch
from rocmfix.diagnose.latent import SeenOnInput
from rocmfix.diagnose.ledger import Ledger
from rocmfix.diagnose.piecewise import Piecewise
from rocmfix.diagnose.prober import Prober
from rocmfix.runners.migraphx.outcome import Output
from rocmfix.verify.sample import Sample


class Strategy(Protocol):
    """It serves one examination, and adds what it finds to that one's ledger."""

    def pieces(self) -> Piecewise | FusedSearch:
        """The search for a model that was not run whole."""

    def is_worth_locating(self, comparison: Comparison) -> bool:
        """Whether the whole model's outputs call for a search."""

    def locate_difference(self, outputs: Sequence[Output], comparison: Comparison) -> None:
        """Finds the nodes behind the whole model's wrong outputs."""

    def find_masked(self) -> None:
        """A later Relu or ArgMax can hide a wrong node on this sample and not on the next."""

    def find_hidden_by_equal_values(self) -> None:
        """A node that takes the wrong element seems right while the two are equal."""

    def try_input(self, prober: Prober, sample: Sample) -> SeenOnInput:
        """`prober` has the trace of that other sample."""


def strategy_for(ledger: Ledger) -> Strategy:
    return ByFusion(ledger) if ledger.harness.target.optimizes else ByNode(ledger)
