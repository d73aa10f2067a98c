"""Scan's attributes, with their defaults filled in."""

from collections.abc import Sequence

from onnx import GraphProto, NodeProto

from rocmfix.graph import protos
from rocmfix.rules import Refusal, Value


class ScanLayout:
    def __init__(self, node: NodeProto, opset: int) -> None:
        given = protos.attributes(node)
        self.body: GraphProto = given["body"]
        read = given["num_scan_inputs"]
        self.states: int = len(self.body.input) - read
        written = len(self.body.output) - self.states
        backward = given.get("scan_input_directions" if opset > 8 else "directions", [0] * read)
        self.reads: list[tuple[int, int]] = list(zip(given.get("scan_input_axes", [0] * read), backward, strict=False))
        """For each scanned input, its axis and whether it is read from the end."""
        backward = given.get("scan_output_directions", [0] * written)
        self.writes = list(zip(given.get("scan_output_axes", [0] * written), backward, strict=False))
        if (len(self.reads), len(self.writes)) != (read, written) or not read:
            raise Refusal("its axes and directions do not match its body")

    def length(self, scanned: Sequence[Value]) -> int:
        length = scanned[0].dim(self.reads[0][0])
        if not length:
            raise Refusal("it scans an empty tensor")
        return length
