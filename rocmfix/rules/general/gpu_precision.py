"""The GPU target computes wide types as float32, which `ref` cannot show."""

import numpy as np

from rocmfix.graph.operator_classes import CASTS, RESHAPES
from rocmfix.rules import Deployment, Rule, Site, Symptom
from rocmfix.rules.integers.exactness import demands, is_proven


def _runs_on_device(site: Site) -> bool:
    return not site.model.constants.issuperset(site.model.writes[site.index])


def predict_integers(site: Site, _deployment: Deployment) -> str | None:
    for name in (*site.model.reads[site.index], *site.model.writes[site.index]):
        demand = demands(site.facts).get(name)
        if demand and demand.is_expected and site.index in demand.nodes and not is_proven(site.facts, demand):
            bits = int(demand.allowed.high - 1).bit_length()
            return (
                f"A GPU has no {site.value(name).dtype} arithmetic. At best it is right here up to 2^{bits}, and "
                f"nothing in the graph keeps '{name}' that small."
            )
    return None


def has_doubles(site: Site) -> bool:
    specs = map(site.facts.values.spec, (*site.model.reads[site.index], *site.model.writes[site.index]))
    return _runs_on_device(site) and any(spec and spec.dtype == np.float64 for spec in specs)


def detect_doubles(symptom: Symptom) -> str | None:
    if symptom.in_gpu_pipeline and symptom.differs_in("values") and has_doubles(symptom.site):
        return "A GPU computes float64 as float32, keeping about 7 digits of 16, and that is too few here."
    return None


def predict_doubles(site: Site, deployment: Deployment) -> str | None:
    if deployment.gpu_pipeline_seen or site.op_type in RESHAPES | CASTS:
        return None
    if has_doubles(site):
        return "A GPU computes this and the model's other float64 nodes as float32, keeping about 7 digits of 16."
    return None


INTEGERS = Rule(
    code="gpu-int64-precision",
    title="On a GPU, large integers lose their low digits.",
    what="Hashes, timestamps and large ids come out slightly wrong on a GPU, and right on `ref`.",
    why="""The GPU target converts int64, uint64 and uint32 to float32 for most operators, which is exact up to 2^24.
        The repair of `gpu-integers-as-floats` raises that to 2^31. rocmfix works out each tensor's range from the
        graph. An integer input can hold any value, unless it is used as an index, a mask or a length.""",
    releases="ROCm 5.2 to 7.2, and for int32 too up to 5.6. The development branch narrows to 32-bit integers instead.",
    at_export="Do this arithmetic on the host, or keep the values in int32.",
    with_rocmfix="""Say what an input can hold with `--value NAME=LO..HI`. `fix` writes a model only if the ranges
        prove it right. `deploy` needs no range: its package tests the values in each run, and uses the host for those
        that are too large. If the sample is too large already, these nodes run on the host.""",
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
    with_rocmfix="""Nothing repairs it. Where float32 loses the result, `fix` exits 1 and `deploy` runs the float64
        nodes on the host. Large offsets are tried too, unless `--value NAME=LO..HI` rules them out.""",
    detect=detect_doubles,
    predict=predict_doubles,
    spans_nodes=True,
)
