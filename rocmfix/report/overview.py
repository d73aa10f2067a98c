"""`inspect`'s report."""

from collections.abc import Sequence
from typing import TextIO

from rocmfix.diagnose.overview import Operator, Overview
from rocmfix.findings import SCHEMA_VERSION, plain
from rocmfix.report import wording
from rocmfix.report.json import dump
from rocmfix.report.terminal import Terminal
from rocmfix.runners.migraphx import releases


def write_overview(overview: Overview, format: str, stream: TextIO) -> None:
    if format == "json":
        dump({"schema_version": SCHEMA_VERSION, **plain(overview)}, stream)
        return
    out, model = Terminal(stream), overview.model
    facts = [wording.count(model.nodes, "node"), wording.byte_size(model.bytes), f"IR {overview.ir_version}"]
    out.line((model.path, "bold"), *(f" · {fact}" for fact in (*facts, overview.producer) if fact))
    sections: dict[str, Sequence[Sequence[str]]] = {
        "Inputs": [(each.name, each.note or wording.tensor_type(each)) for each in model.inputs],
        "Outputs": [(each.name, each.note or wording.tensor_type(each)) for each in model.outputs],
        "Named dimensions": [(each.name, ", ".join(each.axes)) for each in overview.dimensions],
        "Opsets": [(domain or "ai.onnx", str(version)) for domain, version in overview.opsets.items()],
        f"Operators, and what the MIGraphX of ROCm {overview.release} lacks": list(map(_operator, overview.operators)),
        "Nodes whose output shape depends on data": [
            (wording.node_label(each.node, model), f"on the values in {', '.join(each.depends_on)}")
            for each in overview.data_dependent
        ],
    }
    for heading, rows in sections.items():
        out.gap()
        out.line((heading, "bold"))
        out.table(rows or [("none",)], {"unsupported": "bad"})
    out.gap()
    for note in overview.notes:
        out.paragraph(f"note: {note}")


def _operator(each: Operator) -> tuple[str, ...]:
    name = f"{each.domain}.{each.op_type}" if each.domain else each.op_type
    lack = ("", "") if each.supported else ("unsupported", releases.support_sentence(each.op_type))
    return (name, str(each.count), *lack)
