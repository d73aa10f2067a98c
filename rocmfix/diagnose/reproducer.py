"""The few nodes that show a fault, as a model on which a remedy is quick to try."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from rocmfix.compare.comparator import Comparator
from rocmfix.diagnose.fault import Fault
from rocmfix.diagnose.harness import Harness
from rocmfix.graph.model import Model
from rocmfix.search.bisect import OutOfTime


@dataclass(frozen=True)
class Reproducer:
    harness: Harness
    fault: Fault
    model: Model

    def is_right(self, changed: Model | None = None, **job: Any) -> bool:
        """Whether the model, or a changed copy, gives the reference's numbers on the input that showed the fault."""
        if self.harness.is_out_of_time():
            raise OutOfTime
        if self._comparator is None:
            return False
        outputs = self.harness.run(changed or self.model, self._comparator.feeds, "run", **job).outputs
        return outputs is not None and not self._comparator.compare(outputs, is_inner=True).is_different

    def kernels(self, changed: Model | None = None) -> int | None:
        """None where it does not compile, or the target has no kernels."""
        has_none = changed is None and self.fault.stage not in ("run", "compare")
        if has_none or not self.harness.target.is_gpu_pipeline:
            return None
        return self.harness.run(changed or self.model, {}, "compile").kernels

    @cached_property
    def _comparator(self) -> Comparator | None:
        feeds = self.fault.trace.feeds_for(self.model)
        expected = None if feeds is None else self.harness.reference.trace(self.model, feeds).outputs
        return None if feeds is None or expected is None else self.harness.comparator(self.model, feeds, expected)
