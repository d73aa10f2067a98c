from onnx import TensorProto

from rocmfix.graph import tensors
from rocmfix.rules import Rule, Symptom

_EXPECTED = ["location", "offset", "length"]


def detect(symptom: Symptom) -> str | None:
    site = symptom.site
    if symptom.is_unknown:
        return None
    for name in (*site.model.reads[site.index], *site.model.writes[site.index]):
        stored = site.model.stored.get(name)
        if isinstance(stored, TensorProto) and tensors.is_external(stored):
            keys = [entry.key for entry in stored.external_data]
            if keys[:3] != _EXPECTED[: len(keys)]:
                return (
                    f"The external data of '{name}' is listed as {', '.join(keys)}. MIGraphX ignores the keys and "
                    f"takes the values for {', '.join(_EXPECTED)}, so it reads the wrong bytes."
                )
    return None


RULE = Rule(
    code="external-data-key-order",
    title="External data is described in another order than MIGraphX assumes",
    what="Weights are read from the wrong place in their file. The model gives wrong numbers, or does not parse.",
    why="""ONNX describes external data with keys in any order. MIGraphX reads the entries by position, as location,
        offset and length.""",
    releases="From ROCm 5.5 to 7.2. Up to 5.4 the offset is not read at all.",
    at_export="Load the model and save it again with `onnx.save(..., save_as_external_data=True)`.",
    with_rocmfix="`rocmfix freeze` and `rocmfix fix` write the keys in that order.",
    mended_by_freezing=True,
    detect=detect,
)
