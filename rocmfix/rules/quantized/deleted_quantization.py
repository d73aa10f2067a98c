import numpy as np

from rocmfix.graph import protos, tensors
from rocmfix.graph.quantization import DEQUANTIZING, QUANTIZING, PairScope, clips
from rocmfix.graph.tensors import Array
from rocmfix.rules import Builder, Deployment, Refusal, Repair, Rule, Site, Symptom, Value, maths
from rocmfix.rules.evidence import sample_of
from rocmfix.rules.fusion._neighbours import POINTWISE, only_reader
from rocmfix.rules.quantized._pairs import is_deleted, scope_of

# MIGraphX looks for the pair's other half through these, and deletes them too.
_SKIPPED = ("Identity", "Pad", "Reshape", "Slice", "Split")


def _other_halves(site: Site, position: int = 0) -> list[Site]:
    """The nodes that dequantize this one's output, or hold a body that may."""
    found = []
    for reader in site.consumers(position):
        if reader.op_type in _SKIPPED:
            found += [each for at in range(len(reader.node.output)) for each in _other_halves(reader, at)]
        elif any(node.op_type in DEQUANTIZING for node in protos.all_nodes_of(reader.node)):
            found.append(reader)
    return found


def _other_readers(site: Site) -> list[Site]:
    """Of a QuantizeLinear's input. MIGraphX may hand one of them the quantized values instead."""
    readers = site.model.consumers[site.node.input[0]] if site.op_type == "QuantizeLinear" else []
    return [each for each in map(site.facts.site, readers) if each.op_type not in ("QuantizeLinear", "Shape")]


def detect(symptom: Symptom) -> str | None:
    site, group = symptom.site, {each.index for each in symptom.group}
    if not symptom.in_gpu_pipeline or site.op_type not in QUANTIZING:
        return None
    half = next((each for each in _other_halves(site) if each.index in group), None)
    if half is None:
        is_shared = symptom.differs_in("values") and any(each.index in group for each in _other_readers(site))
        return (
            "MIGraphX gives another reader of the QuantizeLinear's input the quantized values." if is_shared else None
        )
    between = {each.op_type for each in symptom.group if site.index < each.index < half.index}
    if skipped := sorted(between.intersection(_SKIPPED) - {"Identity"}):
        return f"MIGraphX deletes the quantization, and the {skipped[0]} inside it."
    if not symptom.differs_in("values"):
        return None
    if (site.op_type, half.op_type) != ("QuantizeLinear", "DequantizeLinear"):
        return f"MIGraphX deletes the rounding and clipping between {site.op_type} and {half.op_type}."
    pairs = list(scope_of(site.model).deleted_pairs())
    if all(each.dequantize.name != half.node.name for each in pairs) and len(group) > 2:
        return None
    given, result, scale = (sample_of(site, each) for each in (site.input(0), half.output(), site.input(1)))
    is_clipping = given is not None and result is not None and clips(given, result, scale)
    lost = "the values are no longer clipped to its range" if is_clipping else "the values are no longer rounded"
    more = f" The model has {len(pairs):,} such pairs." if len(pairs) > 1 else ""
    return f"MIGraphX deletes the QuantizeLinear and DequantizeLinear pair, so {lost}.{more}"


def predict(site: Site, _deployment: Deployment) -> str | None:
    """A sample shows the lost clipping only if it leaves the quantized range."""
    if site.op_type not in QUANTIZING:
        return None
    if site.op_type == "QuantizeLinear" and site.input(1).constant is None:
        return None
    if is_deleted(site) or _has_hidden_pair(site):
        return "The GPU pipeline deletes this quantization, so the values are neither rounded nor clipped to its range."
    if _is_shared(site):
        return "The GPU pipeline gives another reader of the QuantizeLinear's input the quantized values."
    return None


def _has_hidden_pair(site: Site) -> bool:
    """One with a half inside a QLinear operator or a body, or with nodes between its halves."""
    if scope_of(site.model).feeds_only_integer_products(site.node.output[0]):
        return False
    halves = [each for each in _other_halves(site) if not _multiplies_signed_bytes(each)]
    if site.op_type != "QuantizeLinear":
        return bool(halves)
    hidden = [
        each for each in halves if each.op_type != "DequantizeLinear" or each.node.input[0] != site.node.output[0]
    ]
    ours = site.input(1).array.ravel()
    return any(np.array_equal(ours, scale.ravel()) for half in hidden for scale in _scales(half))


def _multiplies_signed_bytes(site: Site) -> bool:
    operands = (site.input(0), site.input(3)) if site.op_type in ("QLinearConv", "QLinearMatMul") else ()
    return bool(operands) and all(each.spec and each.dtype == np.int8 for each in operands)


def _scales(half: Site) -> list[Array]:
    """The float constants with which it dequantizes, or with which its bodies do."""
    names = {name for node in protos.all_nodes_of(half.node) if node.op_type in DEQUANTIZING for name in node.input[1:]}
    scopes = [PairScope(body, half.model.folder, scope_of(half.model)) for body in protos.subgraphs(half.node)]
    inner = [each.stored(name) for scope in scopes for each in scope.with_bodies() for name in names]
    theirs = inner or [half.value(name).constant for name in names if name]
    return [each for each in theirs if each is not None and tensors.is_float(each.dtype)]


def _is_shared(site: Site) -> bool:
    others = _other_readers(site)
    if len(others) != 1 or not only_reader(site) or site.node.input[0] in site.model.output_set:
        return False
    return others[0].index > site.index and others[0].op_type in POINTWISE


def rewrite(site: Site, b: Builder) -> dict[str, Value]:
    """For every pair of the graph at once."""
    if not _other_halves(site) and not _other_readers(site):
        raise Refusal
    model, scope = site.model, scope_of(site.model)
    kept: dict[str, Value] = {}
    for each in (Site(site.facts, at, b) for at, node in enumerate(model.nodes) if node.op_type in QUANTIZING):
        name = each.node.output[0]
        is_in_danger = _other_readers(each) or (_other_halves(each) and not scope.feeds_only_integer_products(name))
        if is_in_danger or each.index == site.index:
            value = _rescaled(each, b) if each.op_type == "QuantizeLinear" else _behind_a_cast(each, b)
            kept |= {name: value} if value else {}
    if site.node.output[0] not in kept:
        raise Refusal
    return kept


def _rescaled(site: Site, b: Builder) -> Value | None:
    """Twice the values over twice the scale: the same levels to the bit, but no longer the scale that undoes them."""
    x, scale = site.input(0), site.input(1).constant
    if scale is None or not tensors.is_float(x.dtype):
        return None
    taken = {float(each.flat[0]) for half in _other_halves(site) for each in _scales(half) if each.size}
    if float(scale.flat[0]) not in taken and not _other_readers(site):
        return None
    factor = next(2**power for power in range(1, len(taken) + 2) if float(scale.flat[0]) * 2**power not in taken)
    larger = b.const(scale.astype(np.float64) * factor, scale.dtype)
    return _again(site, b, [x * factor, larger, *site.inputs[2:]])


def _behind_a_cast(site: Site, b: Builder) -> Value:
    """MIGraphX drops a Cast to the same type, but only after it has looked for pairs."""
    return b.Cast(_again(site, b, site.inputs), to=tensors.element_type(site.output().dtype))


def _again(site: Site, b: Builder, inputs: list[Value | None]) -> Value:
    (levels,) = maths.restated(site, b, inputs)
    b.origins[b.nodes[-1].name] = site.model.origin(site.index)
    return Value(b, levels.name, site.output().spec)


RULE = Rule(
    code="deleted-quantization",
    title="The GPU pipeline deletes a quantization, and its clipping with it",
    what="""A quantized model gives wrong numbers on the GPU, with no message. Values are not clipped to the quantized
        range. Quantizers often leave out a Relu or a Clip because that clipping does the same work, so the activation
        is lost too. With a Reshape, Slice or Pad between the two nodes, the shape can be wrong as well.""",
    why="""MIGraphX deletes a QuantizeLinear and DequantizeLinear pair unless it feeds a Conv, Gemm or MatMul whose two
        inputs are both int8. With uint8, it deletes every pair, also between two QLinear operators. Where it keeps a
        QuantizeLinear, it may give the quantized values to another node that reads the same input.""",
    releases="Seen on ROCm 7.1.1, on the simulator. The source deletes such pairs from 5.0 to 7.2. `ref` keeps them.",
    at_export="""Quantize to symmetric int8, only around Conv, Gemm and MatMul, and keep the activations. In ONNX
        Runtime, set `op_types_to_quantize` and the extra option `QDQKeepRemovableActivations`.""",
    with_rocmfix="""`check` warns of each such model, and gives an error where an input shows wrong numbers. `fix`
        keeps the rounding and the clipping of all pairs at once: it doubles the input and the scale of each
        QuantizeLinear, which is exact, and MIGraphX no longer sees a pair. Products in int8 stay in int8.""",
    detect=detect,
    predict=predict,
    repairs=(
        Repair(
            QUANTIZING, rewrite, "keep each quantization that MIGraphX would delete", exposes=True, is_precaution=True
        ),
    ),
    spans_nodes=True,
)
