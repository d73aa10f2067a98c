from rocmfix.graph.operator_classes import RESIZES, VIEWS
from rocmfix.rules import Rule, Site, Symptom, detector

_SEARCH_DEPTH = 16


def _view_before(site: Site) -> str | None:
    """Operators that keep the shape mostly keep the layout too, so look through them."""
    value = site.input(0)
    for _ in range(_SEARCH_DEPTH):
        producer = site.producer(value)
        if producer is None:
            break
        if producer.op_type in VIEWS:
            return producer.op_type
        alike = [each for each in producer.inputs if each and each.spec and each.shape == value.shape]
        if not alike:
            break
        value = alike[0]
    return None


def _detect(site: Site, symptom: Symptom) -> str | None:
    if symptom.difference or "in_index" in symptom.said:
        view = _view_before(site)
        return view and f"Its input comes from a {view}, and MIGraphX indexes it by the layout that it had before."
    return None


RULE = Rule(
    code="resize-after-transpose",
    spans_nodes=True,
    title="Resize reads the wrong elements after a Transpose",
    what="A Resize that is right alone gives scrambled numbers after a Transpose, as in models from TensorFlow.",
    why="""MIGraphX holds a transposed or sliced tensor as a view with its own strides. The parser computes indices from
        those strides, then applies them to a flattened copy in plain order.""",
    releases="Seen on 7.1.1, on `ref` and on the simulator (gfx90a).",
    at_export="Keep the model in NCHW throughout (`--inputs-as-nchw` in tf2onnx), so that no Transpose precedes it.",
    with_rocmfix="`fix` gathers and weights along each axis, which is right in any layout.",
    detect=detector(RESIZES, _detect),
)
