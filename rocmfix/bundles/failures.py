"""Sorts a model's findings into distinct failures, and gets each its reproducer."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from rocmfix.bundles import packing
from rocmfix.bundles.archive import MAX_UNPACKED_BYTES
from rocmfix.bundles.manifest import Entry
from rocmfix.bundles.names import Names
from rocmfix.bundles.reduce import Obstacle, Reduced, Reducer
from rocmfix.diagnose.fault import Fault
from rocmfix.findings import Finding

_MEMBERS_TRIED = 3
_ROOM_BYTES = MAX_UNPACKED_BYTES - (32 << 20)
"""What is left for reproducers beside the reports."""


@dataclass(frozen=True)
class Distinct:
    """Nodes that fail alike. The first finding is the one that was reduced."""

    folder: str
    findings: tuple[Finding, ...]
    fault: Fault
    """As seen in the reproducer, or else in the model itself."""
    result: Reduced | Obstacle

    def entry(self, names: Names) -> Entry:
        finding, fault, result = self.findings[0], self.fault, self.result
        signature = fault.signature
        return Entry(
            code=finding.code,
            node=finding.node and names.node(finding.node),
            count=len(self.findings),
            stage=signature.stage,
            kind=signature.kind,
            identity=tuple(map(names.without_paths, signature.identity))
            if isinstance(result, Reduced)
            else (signature.kind,),
            cause=finding.cause,
            headline=finding.headline,
            said=self.said(names),
            fix=finding.fix,
            compiler_pass=fault.failure.compiler_pass if fault.failure else None,
            is_assertion=bool(fault.failure and fault.failure.is_assertion),
            reproducer=result.reproducer if isinstance(result, Reduced) else None,
            why_none=None if isinstance(result, Reduced) else result.value,
        )

    def said(self, names: Names) -> str:
        failure, difference = self.fault.failure, self.fault.difference
        return self._shareable(failure.text if failure else difference.summary if difference else "", names)

    def _shareable(self, text: str, names: Names) -> str:
        return names.without_paths(text) if isinstance(self.result, Reduced) else names.masked(text)

    def members(self, names: Names) -> dict[str, bytes]:
        """With all that MIGraphX printed."""
        if failure := self.fault.failure:
            log = self._shareable(failure.log.strip() or f"({failure.text})", names)
            log += f"\n(ended by {failure.signal})" if failure.signal else ""
        else:
            log = "(MIGraphX reported no error)"
        packed = self.result.members if isinstance(self.result, Reduced) else {}
        return {**packed, f"{self.folder}/{packing.LOG}": f"{log}\n".encode(errors="replace")}


def reduce_all(reducer: Reducer, found: Sequence[tuple[Finding, Fault]]) -> Iterator[Distinct]:
    groups: dict[object, list[tuple[Finding, Fault]]] = {}
    for finding, fault in found:
        operator = finding.node and (finding.node.domain, finding.node.op_type)
        groups.setdefault((finding.code, operator, fault.signature.identity), []).append((finding, fault))
    room = _ROOM_BYTES
    for number, group in enumerate(groups.values(), 1):
        reducer.harness.progress(f"reducing failure {number} of {len(groups)}")
        node = group[0][0].node
        folder = f"{number}-{re.sub('[^A-Za-z0-9_]', '', node.op_type)[:40] if node else 'model'}"
        chosen, result = _first_reduced(reducer, group, folder)
        if isinstance(result, Reduced):
            size = sum(map(len, result.members.values()))
            result, room = (result, room - size) if size <= room else (Obstacle.NO_ROOM, room)
        group.insert(0, group.pop(chosen))
        fault = result.fault if isinstance(result, Reduced) else group[0][1]
        yield Distinct(folder, tuple(finding for finding, _ in group), fault, result)


def _first_reduced(reducer: Reducer, group: list[tuple[Finding, Fault]], folder: str) -> tuple[int, Reduced | Obstacle]:
    obstacles = []
    for position, (finding, fault) in enumerate(group[:_MEMBERS_TRIED]):
        result = reducer.reduce(fault, finding.code, folder)
        if isinstance(result, Reduced):
            return position, result
        obstacles.append(result)
    return 0, obstacles[0]
