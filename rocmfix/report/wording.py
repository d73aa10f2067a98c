"""What the formats for people say about a report, as plain text that each then escapes in its own way."""

from collections.abc import Iterator, Sequence

from rocmfix.findings import Change, Coverage, MigraphxInfo, ModelInfo, NodeRef, Report, TensorInfo
from rocmfix.inputs.phrases import some_of
from rocmfix.runners.registry import TARGETS
from rocmfix.runners.target import Target

Row = tuple[str, ...]

USAGE = "Call the bounded model like this:"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def percent(share: float) -> str:
    """Rounded toward the middle, so that 0% is nothing and 100% is everything."""
    return "under 0.1%" if 0 < share < 0.001 else f"{int(share * 1000 + 1e-9) / 10:g}%"


def byte_size(size: int) -> str:
    for unit, scale in (("GB", 10**9), ("MB", 10**6), ("kB", 10**3)):
        if abs(size) >= scale:
            return f"{size / scale:.1f} {unit}"
    return count(size, "byte")


def tensor_type(tensor: TensorInfo) -> str:
    if tensor.shape is None:
        return f"{tensor.dtype}[…]" if tensor.dtype else "type unknown"
    return f"{tensor.dtype or ''}[{','.join('?' if size is None else str(size) for size in tensor.shape)}]"


def operator(node: NodeRef) -> str:
    return f"{node.domain}.{node.op_type}" if node.domain else node.op_type


def node_name(node: NodeRef) -> str:
    return f"'{node.name}'" if node.name else f"node {node.index + 1}"


def node_label(node: NodeRef, model: ModelInfo) -> str:
    """As in "Concat '/Concat_1' (node 38 of 40)"."""
    total = " of its body" if node.parents else f" of {model.nodes}" if node.index < model.nodes else ""
    name = f"{operator(node)} '{node.name}'" if node.name else f"unnamed {operator(node)}"
    return f"{name} (node {node.index + 1}{total})"


def facts(report: Report) -> list[str]:
    """What follows the model's path in the header."""
    model = report.model
    if report.error:
        return []
    if report.command == "run":
        return [_target(report.migraphx)]
    opset = [f"opset {model.opset}"] if model.opset else []
    variant = [report.variant] if report.variant else []
    return [*variant, count(model.nodes, "node"), *opset, _target(report.migraphx)]


def _target(migraphx: MigraphxInfo | None) -> str:
    if migraphx is None:
        return "MIGraphX was not run; no GPU was tested"
    text = f"MIGraphX {migraphx.version or '(version unknown)'}, target {migraphx.target}"
    text += f" as {migraphx.arch}" if migraphx.arch else ""
    return text if migraphx.gpu_tested else f"{text} ({TARGETS.get(migraphx.target, Target).caveat})"


def install_lines(migraphx: MigraphxInfo | None) -> list[str]:
    lines = []
    if migraphx and migraphx.provider:
        lines.append(f"Through the built-in MIGraphX provider of {migraphx.provider}, in {migraphx.provider_python}")
    if migraphx and migraphx.path:
        found = f", found by {migraphx.found_by}" if migraphx.found_by else ""
        lines.append(f"Using {migraphx.path} ({'Python module' if migraphx.backend == 'python' else 'C API'}{found})")
    if migraphx and migraphx.target_reason:
        lines.append(f"Not on the GPU: {migraphx.target_reason}")
    return lines


def stage_rows(report: Report) -> list[Row]:
    """Name, status, time and reason."""
    return [
        (stage.name, stage.status, "" if stage.seconds is None else f"{stage.seconds:.2f} s", stage.reason or "")
        for stage in report.stages
    ]


def coverage_sentence(coverage: Coverage) -> str:
    # Rounded down, so that 100% means every node.
    share = 100 * coverage.covered // coverage.nodes if coverage.nodes else 100
    ways = [
        *(["the whole model was run"] if coverage.whole_model else []),
        *([f"{coverage.cut_down:,} on a cut-down piece"] if coverage.cut_down else []),
    ]
    how = f": {', '.join(ways)}" if ways else ""
    return f"Numbers compared for {coverage.covered:,} of {count(coverage.nodes, 'node')} ({share}%){how}."


def before_after_rows(report: Report) -> list[Row]:
    """What, before and after; nothing where there is no result."""
    before, after = report.model, report.result
    if after is None:
        return []
    return [
        ("nodes", f"{before.nodes:,}", f"{after.nodes:,}"),
        ("size", byte_size(before.bytes), byte_size(after.bytes)),
        *([("opset", str(before.opset), str(after.opset))] if before.opset != after.opset else []),
        *_tensor_rows("input", before.inputs, after.inputs),
        *_tensor_rows("output", before.outputs, after.outputs),
    ]


def _tensor_rows(role: str, before: Sequence[TensorInfo], after: Sequence[TensorInfo]) -> list[Row]:
    old, new = ({tensor.name: tensor_type(tensor) for tensor in side} for side in (before, after))
    return [(f"{role} {name}", old.get(name, "(none)"), new.get(name, "(removed)")) for name in {**old, **new}]


def difference_sentence(report: Report) -> str | None:
    if report.max_abs_difference is None or report.half_precision:
        return None
    return f"Largest difference from the original: {report.max_abs_difference:.3g}."


def half_precision_lines(report: Report) -> list[str]:
    """The figures, then the nodes in float32 by their reason."""
    if (half := report.half_precision) is None:
        return []
    where = "on the target" if half.inputs_on_target else "with emulated rounding, since it was not run whole"
    others = ""
    if half.inputs_on_target > 1:
        others += f" It also holds there on {count(half.inputs_on_target - 1, 'other input')}."
    if half.changed_integers:
        others += f" In an integer or boolean output, {half.changed_integers:.2%} of the values differ."
    lines = [
        f"Half precision: {percent(half.share)} of the arithmetic is in float16, and "
        f"{count(len(half.float32_nodes), 'node')} in float32. Against the original, the relative L2 error is "
        f"{half.relative_error:.2g} and the largest difference {half.max_abs_difference:.3g}, {where}.{others}"
    ]
    for reason in dict.fromkeys(each.reason for each in half.float32_nodes):
        first, *rest = (each for each in half.float32_nodes if each.reason == reason)
        names = some_of([f"{operator(each.node)} {node_name(each.node)}" for each in rest])
        also = f" Also {names}." if rest else ""
        lines.append(f"float32 ({reason}): {node_label(first.node, report.model)}: {first.detail}.{also}")
    if half.float32_nodes and not report.profiles:
        lines.append("Compile the model as it is. MIGraphX's own --fp16 would convert these nodes too.")
    return lines


def change_entries(report: Report) -> list[tuple[str, str, str]]:
    """For each group of like changes: the rule, what was done to which nodes, and what it cost."""
    groups: dict[tuple[str, ...], list[Change]] = {}
    for change in report.changes:
        key = (change.rule, change.description, change.exactness, operator(change.node) if change.node else "")
        groups.setdefault(key, []).append(change)
    return [(group[0].rule, _changed(group, report.model), _cost(group)) for group in groups.values()]


def _changed(group: list[Change], model: ModelInfo) -> str:
    nodes = [change.node for change in group if change.node]
    if len(nodes) > 1:
        names = some_of([node_name(node) for node in nodes])
        return f"{len(nodes):,} {operator(nodes[0])} nodes ({names}): {group[0].description}"
    return f"{node_label(nodes[0], model)}: {group[0].description}" if nodes else group[0].description


def _cost(group: list[Change]) -> str:
    differences = [change.max_abs_difference for change in group if change.max_abs_difference is not None]
    ratios = [change.arithmetic_ratio for change in group if change.arithmetic_ratio is not None]
    parts: list[str] = [group[0].exactness]
    if differences:
        among = f" in the {len(differences):,} compared alone" if len(differences) < len(group) else ""
        parts.append(f"largest difference {max(differences):.3g}{among}")
    parts += _growth(group)
    if ratios:
        parts.append(f"{'up to ' if len(set(ratios)) > 1 else ''}{max(ratios):.3g}× the replaced nodes' arithmetic")
    return ", ".join(parts)


def _growth(group: list[Change]) -> Iterator[str]:
    if nodes := sum(each.nodes_added for each in group):
        yield f"{'+' if nodes > 0 else '-'}{count(abs(nodes), 'node')}"
    if kernels := [change.kernels_added for change in group if change.kernels_added is not None]:
        yield f"at most {count(sum(kernels), 'extra kernel')}" if sum(kernels) > 0 else "no extra kernel"
    if constants := sum(each.constant_bytes_added for each in group):
        yield f"{'+' if constants > 0 else '-'}{byte_size(abs(constants))} of constants"


def summary(report: Report) -> str:
    return report.summary or "The model could not be read."


def lead_in(reason: str) -> str:
    return f"{reason.rstrip().rstrip('.:')}:"


OVERVIEW_HEADINGS = ("model", "verdict", "errors", "warnings", "first problem")


def overview_rows(reports: Sequence[Report]) -> list[Row]:
    rows: list[Row] = []
    for report in reports:
        first = next(iter(report.errors or report.findings), None)
        counts = (str(len(report.errors)), str(len(report.findings) - len(report.errors)))
        problem = "could not be read" if report.error else first.code if first else ""
        subject = f"{report.model.path} ({report.variant})" if report.variant else report.model.path
        rows.append((subject, report.verdict, *counts, problem))
    return rows
