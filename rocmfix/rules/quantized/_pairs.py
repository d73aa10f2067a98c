"""The pairs that the GPU pipeline deletes. Many nodes ask, so they are found once for each model."""

from rocmfix.graph.memo import once_each
from rocmfix.graph.model import Model
from rocmfix.graph.quantization import PairScope
from rocmfix.rules import Site


@once_each
def scope_of(model: Model) -> PairScope:
    return PairScope(model.proto.graph, model.folder)


@once_each
def _deleted(model: Model) -> set[str]:
    return {node.output[0] for pair in scope_of(model).deleted_pairs() for node in (pair.quantize, pair.dequantize)}


def is_deleted(site: Site) -> bool:
    """Whether the node is a QuantizeLinear or a DequantizeLinear of such a pair."""
    return site.node.output[0] in _deleted(site.model)
