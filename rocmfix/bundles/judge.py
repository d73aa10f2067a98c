"""Decides whether a candidate still shows one fault."""

from __future__ import annotations

import hashlib
from dataclasses import replace

from rocmfix.bundles.specimen import Specimen, Symptom, observe
from rocmfix.diagnose import explain
from rocmfix.diagnose.subject import Bench, Fault, OutOfTime, Subject, until_stage
from rocmfix.graph.cost import model_cost
from rocmfix.rules.site import Scene

_CHEAP_SECONDS = 0.25
_HANG_PROBE_SHARE = 1 / 40
_LEAST_HANG_PROBE = 1.0
_CRASH_SIGHTINGS = 3


class Judge:
    def __init__(self, bench: Bench, fault: Fault, code: str) -> None:
        self.bench, self.symptom = bench, Symptom.of(fault)
        self._until = until_stage("run" if self.symptom.needs_run else fault.stage)
        self._codes = {code}
        self._must_be_valid = not fault.subject.trace.errors.keys() & {fault.index, *fault.context}
        self._seconds_left = 3 * bench.budget
        self._verdicts: dict[bytes, bool] = {}
        self.is_lenient = False
        """Whether the same words from MIGraphX are enough, whatever the reference and the rules say."""
        # Only the last word on a hang waits out the whole limit.
        probe = max(bench.engine.timeout * _HANG_PROBE_SHARE, _LEAST_HANG_PROBE)
        self._timeout = probe if self.symptom.kind == "hang" else None

    def subject(self, specimen: Specimen) -> Subject:
        return Subject(self.bench, replace(specimen.model, file=None), specimen.feeds)

    def is_too_slow(self, specimen: Specimen) -> bool:
        return self._seconds(self.subject(specimen)) > self.bench.budget / 8

    def accepts_piece(self, specimen: Specimen) -> bool:
        """For a piece with the model's own values. It sets the standard that made-up ones are held to."""
        subject = self.subject(specimen)
        fault = self._sighting(subject, specimen.index)
        if fault:
            self._codes.add(rule_code(fault))
            self._must_be_valid = not subject.trace.errors
        return fault is not None

    def accepts(self, specimen: Specimen) -> bool:
        digest = hashlib.sha256(specimen.model.proto.SerializeToString() + bytes([self.is_lenient]))
        for data in (*specimen.files.values(), *(array.tobytes() for array in specimen.feeds.values())):
            digest.update(data)
        key = digest.digest()
        if key not in self._verdicts:
            self._verdicts[key] = self._accepts(specimen)
        return self._verdicts[key]

    def confirm(self, subject: Subject, index: int | None) -> Fault | None:
        """At the full time limit, for an accepted specimen under its final names, which the error may quote."""
        fault = observe(subject, index, self.symptom, self._until)
        source = self.symptom.identity[:-1]
        is_same_throw = fault and fault.failure and source and all(source) and fault.failure.identity[:-1] == source
        return fault if is_same_throw or self.symptom.is_shown_by(fault) else None

    def _accepts(self, specimen: Specimen) -> bool:
        subject = self.subject(specimen)
        if self._must_be_valid and not self.is_lenient and subject.trace.errors:
            return False
        seconds = self._seconds(subject)
        if seconds > _CHEAP_SECONDS:
            if seconds > min(self._seconds_left, self.bench.engine.timeout / 2):
                return False
            self._seconds_left -= seconds
        fault = self._sighting(subject, specimen.index)
        return fault is not None and (self.is_lenient or rule_code(fault) in self._codes)

    def _sighting(self, subject: Subject, index: int | None) -> Fault | None:
        # Whether a stray write ends in a crash is partly luck.
        for _ in range(_CRASH_SIGHTINGS if self.symptom.identity == ("crash",) else 1):
            if self.bench.is_out_of_time():
                raise OutOfTime
            fault = observe(subject, index, self.symptom, self._until, timeout=self._timeout)
            if not self.symptom.is_shown_by(fault):
                return None
        return fault

    def _seconds(self, subject: Subject) -> float:
        cost = model_cost(subject.model, subject.trace) if self.symptom.needs_run else None
        return self.bench.engine.target.seconds(cost) if cost else 0.0


def rule_code(fault: Fault) -> str:
    return explain.classify(fault, Scene(fault.subject.model, fault.subject.trace))[0].code
