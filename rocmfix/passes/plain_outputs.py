"""Passes about outputs whose strides are not plain. A caller that ignores strides reads those scrambled."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace

from onnx import ValueInfoProto

from rocmfix.compare.layout import Layout
from rocmfix.compare.tolerance import output_difference
from rocmfix.context import Context
from rocmfix.findings import Change, Finding, Severity
from rocmfix.graph import infer, protos
from rocmfix.graph.describe import node_details
from rocmfix.graph.model import Model
from rocmfix.passes.draft import Draft
from rocmfix.rules import Refusal, patch
from rocmfix.rules.shapes import strided_output
from rocmfix.runners.migraphx.outcome import Output

_CONVOLUTIONS = ("Conv", "ConvInteger", "QLinearConv")
_Outputs = Sequence[Output] | None


def flag_strided_outputs(draft: Draft, context: Context) -> Draft:
    """Into a caller's own buffer, MIGraphX writes a view in plain order. It does not do that for a Conv's order."""
    if not (strided := _strided_when_run(draft, context)):
        return draft
    if from_convolutions := _after_strided_convolutions(draft, context, strided):
        return _flagged(draft, from_convolutions, "warning")
    note = f"With `offload_copy`, '{strided[0]}' does not lie in plain order on a GPU: read it by its strides."
    return draft.adding(notes=[f"{note} `rocmfix fix` makes it plain."])


def copy_strided_outputs(draft: Draft, context: Context) -> Draft:
    """Before a GPU's diagnosis, so that the model is compiled once. Its target keeps the parser's order of axes."""
    if context.engine is None or not context.engine.target.is_gpu_pipeline:
        return draft
    return _copied(draft, context, _strided_when_parsed(draft.model, context))


def require_plain_outputs(draft: Draft, context: Context) -> Draft:
    """After the diagnosis, for the outputs that are still not plain. A repair or the compiler may be the cause."""
    if not draft.diagnosis or draft.diagnosis.errors or not (strided := _strided_when_run(draft, context)):
        return draft
    copied = _copied(draft, context, strided)
    if copied.model is draft.model or not _still_holds(copied, context):
        return _flagged(draft, strided, "error")
    return copied


def _strided(model: Model, outputs: _Outputs) -> list[str]:
    if outputs is None or len(outputs) != len(model.outputs):
        return []
    computed = {name: each for name, each in zip(model.outputs, outputs, strict=True) if name in model.producer}
    return [
        name for name, each in computed.items() if each.shape and each.strides and Layout.of(each.shape, each.strides)
    ]


def _strided_when_parsed(model: Model, context: Context) -> list[str]:
    return _strided(model, context.harness().run(model, {}, "parse").shapes)


def _strided_when_run(draft: Draft, context: Context) -> list[str]:
    if draft.diagnosis is None:
        return []
    return _strided(draft.model, _as_on_a_gpu(draft.diagnosis.outputs, draft.diagnosis.parsed_shapes, context))


def _as_on_a_gpu(run: _Outputs, parsed: _Outputs, context: Context) -> _Outputs:
    """`ref` puts every tensor in plain order, so there the parser has to tell."""
    return run if run and context.harness().target.is_gpu_pipeline else parsed


def _after_strided_convolutions(draft: Draft, context: Context, outputs: Sequence[str]) -> list[str]:
    model, proto = draft.model, draft.model.copy_proto()
    results = [node.output[0] for node in model.nodes if node.op_type in _CONVOLUTIONS]
    if not results:
        return []
    protos.replace_items(proto.graph.output, [ValueInfoProto(name=name) for name in results])
    strided = {model.producer[name] for name in _strided_when_parsed(model.derive(proto), context)}
    return [name for name in outputs if strided.intersection(model.ancestors([model.producer[name]]))]


def _copied(draft: Draft, context: Context, outputs: Sequence[str]) -> Draft:
    """A node gets one patch at a time, so its other outputs wait for the next round."""
    if not outputs:
        return draft
    facts = draft.facts(context.reference.trace(draft.model, draft.sample))
    one_for_each_node = {facts.model.producer[name]: name for name in reversed(outputs)}
    patches, changes = [], []
    for index, name in sorted(one_for_each_node.items()):
        repair = strided_output.plain_copy(name)
        with contextlib.suppress(Refusal):
            patches.append(drafted := patch.draft(repair, facts, index))
            changes.append(
                Change(
                    node=facts.model.origin(index),
                    rule=strided_output.RULE.code,
                    description=repair.description,
                    exactness="exact",
                    nodes_added=len(drafted.nodes) - 1,
                )
            )
    if patches:
        draft = replace(draft, model=patch.apply(facts.model, patches)).adding(changes=changes)
    return _copied(draft, context, [name for name in outputs if name not in one_for_each_node.values()])


def _still_holds(draft: Draft, context: Context) -> bool:
    """Whether MIGraphX takes the model with its copies, and gives the values that it gave without them."""
    harness, before = context.harness(), draft.diagnosis.outputs if draft.diagnosis else None
    outcome = harness.run(draft.model, draft.sample, "compile" if before is None else "run")
    if outcome.failure or _strided(draft.model, _as_on_a_gpu(outcome.outputs, outcome.shapes, context)):
        return False
    if before is None or outcome.outputs is None or draft.model.is_random:
        return True
    expected = (each.array() for each in before)
    triples = zip(draft.model.outputs, outcome.outputs, expected, strict=True)
    return not any(
        old is not None and output_difference(name, new, old, harness.tolerance) for name, new, old in triples
    )


def _flagged(draft: Draft, outputs: Sequence[str], severity: Severity) -> Draft:
    if not outputs:
        return draft
    model, others = draft.model, f" The same holds for {len(outputs) - 1} more." if len(outputs) > 1 else ""
    finding = Finding(
        code=strided_output.RULE.code,
        severity=severity,
        evidence="observed",
        stage="compile",
        headline="gives an output that does not lie in plain order",
        message=f"On a GPU, a caller that ignores the strides of '{outputs[0]}' reads it scrambled.{others}",
        cause="migraphx",
        **node_details(model, infer.infer(model), model.producer[outputs[0]]),
    )
    return draft.adding(findings=[replace(finding, fix="exact") if severity == "warning" else finding])
