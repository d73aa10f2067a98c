"""The GPU target computes wide types as float32, which `ref` cannot show."""

import numpy as np

from rocmfix.rules import Deployment, Rule, Site

_EXACT_IN_FLOAT32 = 2**24
_ARITHMETIC = frozenset({
    "Abs", "Add", "BitShift", "BitwiseAnd", "Cast", "Concat", "CumSum", "Div", "Equal", "Gather", "Greater",
    "GreaterOrEqual", "Less", "LessOrEqual", "MatMul", "Mod", "Mul", "Neg", "Pow", "ReduceMax", "ReduceMin",
    "ReduceProd", "ReduceSum", "Sub", "Sum", "TopK", "Where",
})  # fmt: skip
_MOVES_ONLY = frozenset({"Identity", "Reshape", "Squeeze", "Unsqueeze", "Flatten", "Cast", "CastLike"})


def _runs_on_device(site: Site) -> bool:
    return not site.model.constants.issuperset(site.model.writes[site.index])


def predict_integers(site: Site, deployment: Deployment) -> str | None:
    if deployment.gpu_pipeline_seen or site.op_type not in _ARITHMETIC or not _runs_on_device(site):
        return None
    values = site.facts.values
    for name in (*site.model.reads[site.index], *site.model.writes[site.index]):
        spec = values.spec(name)
        array = values.array(name) if spec and spec.size and spec.dtype.name in ("int64", "uint64", "uint32") else None
        largest = 0 if array is None or not array.size else max(int(np.max(array)), -int(np.min(array)))
        if largest > _EXACT_IN_FLOAT32:
            return f"'{name}' reaches {largest}. A GPU computes this type as float32, which is exact only up to 2^24."
    return None


def predict_doubles(site: Site, deployment: Deployment) -> str | None:
    if deployment.gpu_pipeline_seen or site.op_type in _MOVES_ONLY or not _runs_on_device(site):
        return None
    specs = map(site.facts.values.spec, site.model.writes[site.index])
    if any(spec and spec.dtype == np.float64 for spec in specs):
        return "A GPU computes this and the model's other float64 nodes as float32, keeping about 7 digits of 16."
    return None


INTEGERS = Rule(
    code="gpu-int64-precision",
    title="On a GPU, wide integers above 2^24 lose their low digits.",
    what="Hashes, timestamps and large ids come out slightly wrong on a GPU, and right on `ref`.",
    why="""The GPU target converts int64, uint64 and uint32 to float32 for most operators. `ref` cannot show
        that, so there rocmfix predicts it from the model's constants and the sample. It was seen on a
        simulated gfx90a, where the finding is `gpu-integers-as-floats`.""",
    releases="ROCm 5.2 to 7.2, and for int32 too up to 5.6. The development branch narrows to 32-bit integers instead.",
    at_export="Do this arithmetic on the host, or keep the values in int32.",
    with_rocmfix="""Run `fix` on a GPU or with `--arch`, and pass real values with `--inputs`. It moves the nodes to
        int32, which is exact up to 2^31. Larger numbers usually have no repair.""",
    predict=predict_integers,
)
DOUBLES = Rule(
    code="gpu-double-narrowed",
    title="On a GPU, float64 is computed as float32.",
    what="A float64 model keeps its input and output types, but has float32's precision and range inside.",
    why="""The GPU target converts doubles to float32. `ref` cannot show that, so there rocmfix predicts it from
        MIGraphX's source. On a GPU or the simulator, it compares the numbers instead.""",
    releases="ROCm 5.2 to 7.2. The development branch does it only under `fast_math`, which is the default.",
    at_export="Export in float32 and test that, or keep the sensitive part on the host.",
    with_rocmfix="Nothing repairs it. Silence it with `--ignore gpu-double-narrowed` if float32 is enough.",
    predict=predict_doubles,
)
