from onnx import SparseTensorProto

from rocmfix.rules import Rule, Symptom


def detect(symptom: Symptom) -> str | None:
    site = symptom.site
    if not symptom.failure:
        return None
    if site.op_type == "Constant" and "sparse_value" in site.given:
        return "It holds a sparse tensor, and MIGraphX reads only dense ones."
    for name in site.model.reads[site.index]:
        if isinstance(site.model.initializers.get(name), SparseTensorProto):
            return f"'{name}' is a sparse initializer, and MIGraphX reads only dense ones."
    return None


RULE = Rule(
    code="sparse-constant",
    title="Sparse tensors are not read",
    what="""A Constant with `sparse_value` stops the parser with `Constant node does not contain any supported
        attribute`. A node that reads a sparse initializer stops it with `Input … is unavailable due to unordered
        nodes`, though the order is right.""",
    why="MIGraphX's parser never looks at sparse tensors.",
    releases="No release up to ROCm 7.2 reads them.",
    at_export="Store the weights dense, for example with `to_dense()`.",
    with_rocmfix="`rocmfix fix` stores them dense.",
    detect=detect,
    log_pattern=r"Constant node does not contain any supported attribute",
)
