"""Passes about the shapes of a static model's outputs."""

import shlex
from dataclasses import replace

import numpy as np

from rocmfix.findings import Finding
from rocmfix.graph import data_dependence, infer
from rocmfix.graph.describe import node_details
from rocmfix.graph.model import Model
from rocmfix.graph.tensors import Spec
from rocmfix.passes.draft import Draft
from rocmfix.rules.shapes import data_dependent_shape

_PADDED_BY_MIGRAPHX = ("NonZero", "NonMaxSuppression")


def declare_output_shapes(draft: Draft) -> Draft:
    """Each output gets the shape that every sample gave, unless data decides it."""
    model, static, declared = draft.model, infer.infer(draft.model), {}
    varying = {name for names in _open_outputs(model).values() for name in names}
    observed = draft.baseline.outputs if draft.baseline else []
    for position, value in enumerate(model.proto.graph.output):
        spec = static.spec(value.name)
        if value.type.WhichOneof("value") in (None, "tensor_type"):
            spec = _as_observed(spec, [outputs[position] for outputs in observed], may_vary=value.name in varying)
        if spec and spec.shape is not None:
            # Names that inference made up would claim that unrelated sizes are equal.
            shape = tuple(size if isinstance(size, int) else None for size in spec.shape)
            if (kind := Spec(spec.dtype, shape).value_info(value.name).type) != value.type:
                declared[position] = kind
    if not declared and model.file is None:
        return draft
    proto = model.copy_proto()
    for position, kind in declared.items():
        proto.graph.output[position].type.CopyFrom(kind)
    return replace(draft, model=model.derive(proto))


def _as_observed(inferred: Spec | None, values: list[object], *, may_vary: bool) -> Spec | None:
    arrays = [each for each in values if isinstance(each, np.ndarray)]
    if not arrays:
        return inferred
    first = arrays[0]
    if not may_vary and all(each.shape == first.shape for each in arrays):
        return Spec(first.dtype, first.shape)
    if inferred is None or inferred.shape is None or len(inferred.shape) != first.ndim:
        return Spec(first.dtype, (None,) * first.ndim)
    return inferred


def flag_open_outputs(draft: Draft) -> Draft:
    """An output that no freezing makes static. Where MIGraphX was seen to follow its size, that is only a warning."""
    model, static, findings = draft.model, infer.infer(draft.model), []
    if draft.repairs and not draft.repairs.is_clean:
        return draft
    blamed = {each.finding.node for each in draft.record.located if each.finding.severity == "error"}
    ran_right = draft.diagnosis and draft.diagnosis.coverage and draft.diagnosis.coverage.whole_model
    for index, names in _open_outputs(model).items():
        if model.origin(index) in blamed:
            continue
        cause = data_dependence.analyse(model, static).roots[index][0]
        cut_at = shlex.join(model.computed_inputs(index)) or "TENSOR"
        findings.append(
            Finding(
                code=data_dependent_shape.RULE.code,
                severity="warning" if ran_right and model.nodes[index].op_type not in _PADDED_BY_MIGRAPHX else "error",
                evidence="predicted",
                stage="validate",
                headline="sizes an output by data",
                message=f"The shape of '{names[0]}' depends on the values in '{cause}', so it cannot be static.",
                advice=(
                    f"Use `rocmfix deploy`, bound the size with --max-length, cut the model with --outputs {cut_at}, "
                    "or --pin the input that sets the size."
                ),
                **node_details(model, static, index),
            )
        )
    return draft.adding(findings=findings)


def _open_outputs(model: Model) -> dict[int, list[str]]:
    """The nodes that size some output by data, each with those outputs."""
    dependence = data_dependence.analyse(model, infer.infer(model))
    settled = {index for index, writes in enumerate(model.writes) if dependence.unsure.isdisjoint(writes)}
    found: dict[int, list[str]] = {}
    for name in model.outputs:
        if name in dependence.unsure and name in model.producer:
            for index in dependence.roots.keys() & set(model.ancestors([model.producer[name]], settled)):
                found.setdefault(index, []).append(name)
    return dict(sorted(found.items()))
