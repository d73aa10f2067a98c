"""The JSON report. Its schema is docs/report.schema.json."""

import json
from collections.abc import Sequence
from typing import Any, TextIO

from rocmfix.findings import SCHEMA_VERSION, Report, plain
from rocmfix.report.wording import worst_verdict


def write(reports: Sequence[Report], stream: TextIO, *, several: bool) -> None:
    each = [report.to_dict() for report in reports]
    whole = {"schema_version": SCHEMA_VERSION, "verdict": worst_verdict(reports), "reports": each}
    dump(whole if several else each[0], stream)


def dump(document: dict[str, Any], stream: TextIO) -> None:
    """Pure ASCII, so that no locale can spoil it. A numpy scalar is written as its number."""
    stream.write(json.dumps(document, indent=2, allow_nan=False, default=lambda value: plain(value.item())) + "\n")
