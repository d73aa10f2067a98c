"""The JSON report. Its schema is docs/report.schema.json."""

import json
from typing import Any, TextIO

from rocmfix.findings import Report, plain


def write(report: Report, stream: TextIO) -> None:
    dump(report.to_dict(), stream)


def dump(document: dict[str, Any], stream: TextIO) -> None:
    """Pure ASCII, so that no locale can spoil it. A numpy scalar is written as its number."""
    stream.write(json.dumps(document, indent=2, allow_nan=False, default=lambda value: plain(value.item())) + "\n")
