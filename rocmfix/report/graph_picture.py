"""SVG pictures of the graph around a blamed node, and of a package's parts.

Nodes and tensors take alternate rows, so that the shape written on an edge has room of its own.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from html import escape
from itertools import pairwise
from statistics import fmean

from rocmfix.findings import NearbyNode, Profile, TensorInfo
from rocmfix.inputs.phrases import some_of
from rocmfix.report import package_wording
from rocmfix.report.escape import columns, printable
from rocmfix.report.finding_wording import telling_inputs
from rocmfix.report.wording import count, percent, tensor_type

_CHARACTER_WIDTH = 6.7
_LINE_HEIGHT = 14
_ROW_HEIGHT = 62
_GAP = 14
_LONGEST_LABEL = 32
_TENSORS_DRAWN = 6


@dataclass(eq=False)
class _Box:
    """A node, a tensor's label, or (with no lines) a place where a long edge passes through a row."""

    kind: str
    lines: Sequence[str] = ()
    tooltip: str = ""
    row: int = 0
    x: float = 0
    above: list[_Box] = field(default_factory=list)
    below: list[_Box] = field(default_factory=list)

    @property
    def is_node(self) -> bool:
        return self.kind.startswith("node")

    @property
    def width(self) -> float:
        text = max((columns(_shortened(line)) for line in self.lines), default=0) * _CHARACTER_WIDTH
        return text + (24 if self.is_node else 4)

    @property
    def height(self) -> float:
        return 2 * _LINE_HEIGHT + (10 if self.is_node else 2)

    @property
    def y(self) -> float:
        return (self.row + 0.5) * _ROW_HEIGHT


def picture(nearby: Sequence[NearbyNode]) -> str:
    blamed = next((node for node in nearby if node.blamed), nearby[0])
    return _drawn(_boxes(nearby), f"The graph around {blamed.op_type} {blamed.name}")


def package_picture(profile: Profile) -> str:
    """Each part is drawn as a node. The reasons for a host part point at it."""
    nodes = [
        NearbyNode(
            name=part.file,
            op_type=f"{package_wording.device(part)}: {percent(part.share)}",
            inputs=part.inputs,
            outputs=part.outputs,
            blamed=part.device == "host",
        )
        for part in profile.parts
    ]
    boxes = _boxes(nodes)
    for part, box in zip(profile.parts, [each for each in boxes if each.is_node], strict=True):
        for group in package_wording.alike(part.host_nodes)[:_TENSORS_DRAWN]:
            first = group[0]
            lines = [package_wording.brief(first), some_of([each.node.op_type for each in group], 1)]
            boxes.append(_Box("tensor noted", lines, f"{package_wording.names(group)}: {first.detail}"))
            _link(boxes[-1], box)
    return _drawn(boxes, package_wording.title(profile)) if boxes else ""


def _drawn(boxes: list[_Box], description: str) -> str:
    _assign_rows(boxes)
    boxes += _route_long_edges(boxes)
    _assign_columns(boxes)
    width = max(box.x + box.width / 2 for box in boxes) + _GAP
    height = (max(box.row for box in boxes) + 1) * _ROW_HEIGHT
    label = escape(printable(description))
    size = f'width="{width:.0f}" height="{height}" viewBox="0 0 {width:.0f} {height}"'
    edges = [_draw_edge(source, box) for box in boxes for source in box.above]
    return "\n".join([f'<svg {size} role="img" aria-label="{label}">', *edges, *map(_draw_box, boxes), "</svg>"])


def _boxes(nearby: Sequence[NearbyNode]) -> list[_Box]:
    made = {tensor.name for node in nearby for tensor in node.outputs}
    read = {tensor.name for node in nearby for tensor in node.inputs}
    boxes: list[_Box] = []
    labels: dict[str, _Box] = {}
    for node in nearby:
        kind = "node blamed" if node.blamed else "node"
        box = _Box(kind, [node.op_type, node.name or "(unnamed)"], f"{node.op_type} {node.name}")
        for tensors, shared, is_input in ((node.inputs, made, True), (node.outputs, read, False)):
            named = list({tensor.name: tensor for tensor in tensors if tensor.name}.values())
            telling = telling_inputs(named, _TENSORS_DRAWN)
            drawn = [tensor for at, tensor in enumerate(named) if at in telling or tensor.name in shared]
            ends = [_label(tensor, labels) for tensor in drawn]
            if len(drawn) < len(named):
                ends.append(_Box("tensor", ["…", count(len(named) - len(drawn), "more tensor")]))
            for end in ends:
                _link(*((end, box) if is_input else (box, end)))
            boxes += ends
        boxes.append(box)
    return list(dict.fromkeys(boxes))


def _label(tensor: TensorInfo, labels: dict[str, _Box]) -> _Box:
    box = labels.setdefault(tensor.name, _Box("tensor"))
    if not box.lines or tensor.note:
        box.lines = [tensor_type(tensor), tensor.name]
        box.tooltip = "; ".join(filter(None, [f"{tensor.name} {tensor_type(tensor)}", tensor.producer, tensor.note]))
        box.kind = "tensor noted" if tensor.note else "tensor"
    return box


def _link(source: _Box, target: _Box) -> None:
    source.below.append(target)
    target.above.append(source)


def _assign_rows(boxes: list[_Box]) -> None:
    waiting = {box: len(box.above) for box in boxes}
    order = [box for box in boxes if not box.above]
    for box in order:
        box.row = max((source.row + 1 for source in box.above), default=int(box.is_node))
        for target in box.below:
            waiting[target] -= 1
            if not waiting[target]:
                order.append(target)
    # Side branches, such as constants, sink to just above what reads them.
    for box in reversed(order):
        if box.below and len(box.above) <= len(box.below):
            box.row = max(box.row, min(target.row for target in box.below) - 1)
    top = min(box.row for box in boxes)
    for box in boxes:
        box.row -= top


def _route_long_edges(boxes: list[_Box]) -> list[_Box]:
    passes = []
    for target in boxes:
        for position, source in enumerate(target.above):
            if target.row - source.row > 1:
                chain = [source, *(_Box("pass", row=row) for row in range(source.row + 1, target.row))]
                source.below.remove(target)
                for upper, lower in pairwise(chain):
                    _link(upper, lower)
                chain[-1].below.append(target)
                target.above[position] = chain[-1]
                passes += chain[1:]
    return passes


def _assign_columns(boxes: list[_Box]) -> None:
    """A walk up from the outputs orders each row with few crossings; then each box moves toward its neighbours."""
    walked: dict[_Box, None] = {}
    pending = [box for box in reversed(boxes) if not box.below]
    while pending:
        if (box := pending.pop()) not in walked:
            walked[box] = None
            pending += reversed(box.above)
    rows = [[box for box in walked if box.row == row] for row in range(max(box.row for box in boxes) + 1)]
    for upward in (True, False, True, False):
        for row in reversed(rows) if upward else rows:
            _spread(row, {box: fmean(each.x for each in (box.below if upward else box.above) or [box]) for box in row})
    left = min(box.x - box.width / 2 for box in boxes)
    for box in boxes:
        box.x += _GAP - left


def _spread(row: list[_Box], wishes: dict[_Box, float]) -> None:
    """Boxes that would overlap join into a block, centred on what its members wish."""
    blocks: list[list[_Box]] = []
    for box in row:
        blocks.append([box])
        box.x = wishes[box]
        while len(blocks) > 1 and blocks[-1][0].x < _next_to(blocks[-2][-1], blocks[-1][0]):
            joined = blocks.pop()
            blocks[-1] += joined
            for left, right in pairwise(blocks[-1]):
                right.x = _next_to(left, right)
            shift = fmean(wishes[member] - member.x for member in blocks[-1])
            for member in blocks[-1]:
                member.x += shift


def _next_to(left: _Box, right: _Box) -> float:
    return left.x + (left.width + right.width) / 2 + _GAP


def _draw_edge(source: _Box, target: _Box) -> str:
    place = sorted(target.above, key=lambda box: box.x).index(source)
    x = target.x + target.width * ((place + 1) / (len(target.above) + 1) - 0.5)
    top, bottom = source.y + source.height / 2, target.y - target.height / 2
    end = bottom - (5 if target.is_node else 0)
    middle = (top + end) / 2
    curve = f"M{source.x:.0f} {top:.0f}C{source.x:.0f} {middle:.0f} {x:.0f} {middle:.0f} {x:.0f} {end:.0f}"
    arrow = f'<path class="arrow" d="M{x:.0f} {bottom:.0f}l-4 -6h8z"/>' if target.is_node else ""
    return f'<path class="edge" d="{curve}"/>{arrow}'


def _draw_box(box: _Box) -> str:
    top = box.y - box.height / 2
    if not box.lines:
        return f'<path class="edge" d="M{box.x:.0f} {top:.0f}v{box.height:.0f}"/>'
    main, minor = (escape(_shortened(line)) for line in box.lines)
    return (
        f'<g class="{box.kind}"><title>{escape(printable(box.tooltip))}</title>'
        f'<rect x="{box.x - box.width / 2:.0f}" y="{top:.0f}" width="{box.width:.0f}" height="{box.height}" rx="6"/>'
        f'<text class="main" x="{box.x:.0f}" y="{box.y - 3:.0f}">{main}</text>'
        f'<text x="{box.x:.0f}" y="{box.y - 3 + _LINE_HEIGHT:.0f}">{minor}</text></g>'
    )


def _shortened(text: str) -> str:
    """Exporters' names differ at the end, so that is what stays."""
    text = printable(text)
    return text if len(text) <= _LONGEST_LABEL else f"{text[:8]}…{text[9 - _LONGEST_LABEL :]}"
