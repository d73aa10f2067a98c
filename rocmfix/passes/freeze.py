"""Makes a model static: onnxsim, then the folding that it leaves, then fresh output shapes."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass

import numpy as np

from rocmfix.graph import data_dependence, edit, infer
from rocmfix.graph.model import Model
from rocmfix.graph.tensors import Spec
from rocmfix.passes import simplifier
from rocmfix.passes.normalise import fold_constants
from rocmfix.passes.verify import Baseline, Differs
from rocmfix.rules.site import Scene
from rocmfix.targets.reference.child import Child
from rocmfix.targets.reference.reference import Reference


@dataclass(frozen=True)
class Frozen:
    model: Model
    max_abs_difference: float
    notes: list[str]


def freeze(
    model: Model,
    child: Child,
    reference: Reference,
    baseline: Baseline,
    first: Future[Model],
    progress: Callable[[str], None],
    meanwhile: Callable[[Model], None],
) -> Frozen:
    """`model` is normalised and has fixed inputs; `first` is its first trip through onnxsim. Raises Differs.

    `meanwhile` is shown each result just before it is verified.
    """
    notes: list[str] = []
    for number, (label, options) in enumerate(simplifier.ATTEMPTS):
        try:
            progress(f"simplifying with {label}")
            simplified = first.result() if number == 0 else simplifier.simplify(child, model, options)
            finished = finish(simplified, reference, baseline)
            meanwhile(finished)
            progress("verifying against the original")
            return Frozen(finished, baseline.check(finished), notes)
        except (simplifier.Rejected, Differs) as reason:
            notes.append(f"The result of {label} was not used: {reason}.")
    finished = finish(model, reference, baseline)
    return Frozen(finished, baseline.check(finished), notes)


def finish(model: Model, reference: Reference, baseline: Baseline) -> Model:
    folded = fold_constants(Scene(model, reference.trace(model, baseline.samples[0])))
    finished = with_output_shapes(folded, baseline.outputs)
    edit.drop_unused_imports(finished.proto)
    return finished


def open_outputs(model: Model) -> dict[int, list[str]]:
    """The nodes that size some output by data, each with those outputs."""
    static = infer.infer(model)
    dependence = data_dependence.analyse(model, static)
    found: dict[int, list[str]] = {}
    for name in model.outputs:
        if name in dependence.unsure and name in model.producer:
            settled = {index for index, writes in enumerate(model.writes) if dependence.unsure.isdisjoint(writes)}
            for index in dependence.roots.keys() & set(model.ancestors([model.producer[name]], settled)):
                found.setdefault(index, []).append(name)
    return dict(sorted(found.items()))


def with_output_shapes(model: Model, observed: Sequence[Sequence[object]]) -> Model:
    """Declare each output's shape: what every sample gave, unless data decides it."""
    static, proto = infer.infer(model), model.copy_proto()
    varying = {name for names in open_outputs(model).values() for name in names}
    for position, value in enumerate(proto.graph.output):
        arrays = [each for outputs in observed if isinstance(each := outputs[position], np.ndarray)]
        spec = static.spec(value.name)
        if arrays and value.type.WhichOneof("value") in (None, "tensor_type"):
            shapes = {array.shape for array in arrays}
            if len(shapes) == 1 and value.name not in varying:
                spec = Spec(arrays[0].dtype, shapes.pop())
            elif spec is None or spec.shape is None or len(spec.shape) != arrays[0].ndim:
                spec = Spec(arrays[0].dtype, (None,) * arrays[0].ndim)
        if spec and spec.shape is not None:
            # Names that inference made up would claim that unrelated sizes are equal.
            shape = tuple(size if isinstance(size, int) else None for size in spec.shape)
            value.type.CopyFrom(Spec(spec.dtype, shape).value_info(value.name).type)
    return model.derive(proto)
