from rocmfix.graph import protos
from rocmfix.rules import Rule, Symptom


def detect(symptom: Symptom) -> str | None:
    site, opsets = symptom.site, symptom.site.model.opsets
    domain = max(opsets, key=opsets.__getitem__)
    meant, read = (protos.find_schema(site.node, {"": version}) for version in (site.opset, opsets[domain]))
    if site.domain or not meant or not read or meant.since_version == read.since_version or symptom.is_unknown:
        return None
    return (
        f"The model imports '{domain}' at version {opsets[domain]}. MIGraphX takes the highest version of any domain "
        f"as the opset, so it reads this opset {site.opset} {site.op_type} by the rules of opset {read.since_version}."
    )


RULE = Rule(
    code="foreign-opset-version",
    title="Another domain's version number changes how standard operators are read.",
    what="An operator whose meaning changed between opsets, such as RoiAlign or Softmax, gives wrong numbers.",
    why="MIGraphX keeps one opset number: the highest among all the domains that the model imports, used or not.",
    releases="All.",
    at_export="Remove the opset imports that no node uses. ONNX Runtime adds several when it saves an optimized model.",
    with_rocmfix="`freeze` and `fix` drop unused imports.",
    detect=detect,
    mended_by_freezing=True,
)
