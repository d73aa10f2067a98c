"""Decides whether a candidate still shows one fault."""

import hashlib
from dataclasses import replace

from rocmfix.bundles.case import Case, observe
from rocmfix.diagnose import explain
from rocmfix.diagnose.fault import Fault
from rocmfix.diagnose.harness import Harness
from rocmfix.diagnose.prober import until_confirmed, until_stage
from rocmfix.rules.site import GraphFacts
from rocmfix.runners.reference.reference import Trace
from rocmfix.search.bisect import OutOfTime

_CHEAP_SECONDS = 0.25
_HANG_PROBE_SHARE = 1 / 40
_LEAST_HANG_PROBE = 1.0
_CRASH_SIGHTINGS = 3


class Oracle:
    def __init__(self, harness: Harness, fault: Fault, code: str) -> None:
        self.harness, self.signature = harness, fault.signature
        self._until, self._until_confirmed = until_stage(fault.stage), until_confirmed(fault.stage, fault.failure)
        self._codes = {code}
        self._must_be_valid = not fault.trace.errors.keys() & {fault.index, *fault.context}
        self._seconds_left = 3 * harness.budget
        self._verdicts: dict[bytes, bool] = {}
        self.is_lenient = False
        """Whether the same words from MIGraphX are enough, whatever the reference and the rules say."""
        # Only the last word on a hang waits out the whole limit.
        probe = max(harness.engine.timeout * _HANG_PROBE_SHARE, _LEAST_HANG_PROBE)
        self._timeout = probe if fault.failure and fault.failure.is_timeout else None

    def trace(self, case: Case) -> Trace:
        return self.harness.reference.trace(replace(case.model, file=None), case.feeds)

    def is_too_slow(self, case: Case) -> bool:
        return self._seconds(self.trace(case)) > self.harness.budget / 8

    def accepts_piece(self, case: Case) -> bool:
        """For a piece with the model's own values. It sets the standard that made-up ones are held to."""
        trace = self.trace(case)
        fault = self._sighting(trace, case.index)
        if fault:
            self._codes.add(rule_code(fault))
            self._must_be_valid = not trace.errors
        return fault is not None

    def accepts(self, case: Case) -> bool:
        digest = hashlib.sha256(case.model.proto.SerializeToString() + bytes([self.is_lenient]))
        for data in (*case.files.values(), *(array.tobytes() for array in case.feeds.values())):
            digest.update(data)
        key = digest.digest()
        if key not in self._verdicts:
            self._verdicts[key] = self._accepts(case)
        return self._verdicts[key]

    def confirm(self, trace: Trace, index: int | None) -> Fault | None:
        """At the full time limit, for an accepted case under its final names, which the error may quote."""
        fault = observe(self.harness, trace, index, self.signature, self._until_confirmed)
        source = self.signature.identity[:-1]
        is_same_throw = fault and fault.failure and source and all(source) and fault.failure.identity[:-1] == source
        return fault if is_same_throw or self.signature.matches(fault.seen if fault else None) else None

    def _accepts(self, case: Case) -> bool:
        trace = self.trace(case)
        if self._must_be_valid and not self.is_lenient and trace.errors:
            return False
        seconds = self._seconds(trace)
        if seconds > _CHEAP_SECONDS:
            if seconds > min(self._seconds_left, self.harness.engine.timeout / 2):
                return False
            self._seconds_left -= seconds
        fault = self._sighting(trace, case.index)
        return fault is not None and (self.is_lenient or rule_code(fault) in self._codes)

    def _sighting(self, trace: Trace, index: int | None) -> Fault | None:
        # Whether a stray write ends in a crash is partly luck.
        for _ in range(_CRASH_SIGHTINGS if self.signature.is_bare_crash else 1):
            if self.harness.is_out_of_time():
                raise OutOfTime
            fault = observe(self.harness, trace, index, self.signature, self._until, timeout=self._timeout)
            if not self.signature.matches(fault.seen if fault else None):
                return None
        return fault

    def _seconds(self, trace: Trace) -> float:
        return self.harness.run_seconds(trace) if self.signature.needs_run else 0.0


def rule_code(fault: Fault) -> str:
    return explain.classify(fault, GraphFacts(fault.model, fault.trace))[0].code
