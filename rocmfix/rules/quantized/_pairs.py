"""The pairs that the GPU pipeline deletes. Many nodes ask, so they are found once for each model."""

from weakref import WeakKeyDictionary

from rocmfix.graph.model import Model
from rocmfix.graph.quantization import Scope
from rocmfix.rules import Site

_SCOPES: WeakKeyDictionary[Model, Scope] = WeakKeyDictionary()
_DELETED: WeakKeyDictionary[Model, frozenset[str]] = WeakKeyDictionary()


def scope_of(model: Model) -> Scope:
    if model not in _SCOPES:
        _SCOPES[model] = Scope(model.proto.graph, model.folder)
    return _SCOPES[model]


def is_deleted(site: Site) -> bool:
    """Whether the node is a QuantizeLinear or a DequantizeLinear of such a pair."""
    model = site.model
    if model not in _DELETED:
        pairs = scope_of(model).deleted_pairs()
        _DELETED[model] = frozenset(node.output[0] for pair in pairs for node in (pair.quantize, pair.dequantize))
    return site.node.output[0] in _DELETED[model]
