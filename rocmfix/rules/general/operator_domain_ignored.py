from rocmfix.graph import protos
from rocmfix.rules import Deployment, Rule, Site, Symptom
from rocmfix.rules.general._function_body import local_function
from rocmfix.runners.migraphx import releases

_READ_AS_MICROSOFTS = ("Attention", "RotaryEmbedding")
_KNOWN_DOMAINS = ("", "com.microsoft", "ai.onnx.ml")


def _explain(site: Site) -> str | None:
    if not site.domain and site.op_type in _READ_AS_MICROSOFTS:
        return (
            f"MIGraphX reads ONNX's {site.op_type} as ONNX Runtime's operator of that name, which has other inputs. "
            "Exporters write it out at opset 22 or lower."
        )
    if site.domain not in _KNOWN_DOMAINS and not protos.find_schema(site.node, site.model.opsets):
        return f"MIGraphX ignores the domain '{site.domain}', and takes the node for its built-in {site.op_type}."
    return None


def detect(symptom: Symptom) -> str | None:
    return None if symptom.is_unknown else _explain(symptom.site)


def predict(site: Site, deployment: Deployment) -> str | None:
    """A custom operator cannot be compared, so that MIGraphX runs a built-in in its place is only ever predicted."""
    if not (site.domain or deployment.release) or local_function(site):
        return None
    return _explain(site) if site.op_type in releases.operators(deployment.release or releases.newest()) else None


RULE = Rule(
    code="operator-domain-ignored",
    title="MIGraphX takes the node for an operator of the same name from another domain.",
    what="A standard `Attention` fails with `num_heads attribute required`, or a custom operator runs as a built-in.",
    why="""The parser ignores a node's domain. Its `Attention` and `RotaryEmbedding` are the com.microsoft ones, not
        those of opset 23.""",
    releases="All that have an operator of that name.",
    at_export="Make the exporter write attention out as simpler operators, or rename the custom operator.",
    with_rocmfix="`fix` writes out the body that ONNX defines for a standard operator.",
    detect=detect,
    predict=predict,
    predicted_severity="error",
    log_pattern=r"PARSE_ATTENTION: num_heads attribute required",
)
