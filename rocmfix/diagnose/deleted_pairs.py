"""Wrong numbers in a quantized model. It has hundreds of pairs, so one that is seen to be deleted stands for all."""

from collections.abc import Iterator, Sequence
from itertools import chain, islice

from rocmfix.compare import quantized
from rocmfix.compare.noise import is_requantization_rounding
from rocmfix.compare.tolerance import output_difference, wrong_elements
from rocmfix.diagnose.fault import Fault, errors
from rocmfix.diagnose.fused import FusedSearch
from rocmfix.diagnose.prober import Prober
from rocmfix.findings import Difference
from rocmfix.graph.quantization import DEQUANTIZING, QUANTIZING, REQUANTIZING, PairScope, clips
from rocmfix.runners.migraphx.outcome import Output
from rocmfix.runners.reference.reference import CannotRun

_MOST_TRIED = 3


def wrong_numbers(prober: Prober, outputs: Sequence[Output] | None) -> Iterator[Fault]:
    """The faults behind the whole model's `outputs`, on a target that fuses nodes. None if its run failed."""
    harness = prober.harness
    quantizers = [index for index, node in enumerate(prober.model.nodes) if node.op_type == "QuantizeLinear"]
    if outputs is None:
        yield from FusedSearch(prober, has_run=False)
    elif harness.certifies:
        # One repair mends all pairs, and then the whole model shows what else is wrong.
        yield from deleted_pair(prober, counts_rounding=True) or FusedSearch(prober, has_run=True)
    elif quantizers and harness.target.is_gpu_pipeline:
        yield from _in_quantized_model(prober, outputs, quantizers)
    else:
        yield from FusedSearch(prober, has_run=True)


def _in_quantized_model(prober: Prober, outputs: Sequence[Output], quantizers: list[int]) -> Iterator[Fault]:
    is_all = _is_only_the_pairs(prober, outputs)
    is_known = any(prober.model.nodes[each].op_type == "DequantizeLinear" for each in prober.replaced)
    found = [] if is_known else deleted_pair(prober, counts_rounding=is_all)
    yield from found
    has_deleted_pair = is_known or bool(found)
    if has_deleted_pair and is_all:
        return
    # With the reference's levels in their place, no pair is deleted, and no piece cuts one from its product.
    others = list(FusedSearch(prober.past(found).standing_in(quantizers), has_run=True))
    yield from others
    if not has_deleted_pair and not errors(others):
        yield from FusedSearch(prober.past(others), has_run=True)


def deleted_pair(prober: Prober, *, counts_rounding: bool) -> list[Fault]:
    """The first pair that MIGraphX is seen to delete. One that clips on this sample comes before the others."""
    if not prober.harness.target.is_gpu_pipeline:
        return []
    pairs = chain(_plain_pairs(prober, counts_rounding), _operator_pairs(prober) if counts_rounding else ())
    for nodes in islice((each for each in pairs if prober.replaced.isdisjoint(each)), _MOST_TRIED):
        if (difference := _difference(prober, nodes)) and not any(
            _difference(prober, [each]) for each in nodes if prober.model.nodes[each].op_type in REQUANTIZING
        ):
            return [prober.fault(nodes[-1], nodes, difference=difference, is_fused=True)]
    return []


def _plain_pairs(prober: Prober, counts_rounding: bool) -> Iterator[list[int]]:
    model, trace = prober.model, prober.trace
    scope, rounding = PairScope(model.proto.graph, model.folder), []
    for pair in scope.deleted_pairs():
        first, last = (model.producer[node.output[0]] for node in (pair.quantize, pair.dequantize))
        between = [each for each in model.ancestors([last], [first]) if model.nodes[each].op_type == "Identity"]
        given, result = trace.array(pair.quantize.input[0]), trace.array(pair.dequantize.output[0])
        if given is None or result is None:
            continue
        if clips(given, result, scope.stored(pair.quantize.input[1])):
            yield [first, *between, last]
        elif counts_rounding and wrong_elements(given, result, prober.harness.tolerance).any():
            rounding.append([first, *between, last])
    yield from rounding


def _operator_pairs(prober: Prober) -> list[list[int]]:
    """Those with a half inside a QLinear operator, from the end: a float output shows the lost rounding best.

    Products come last, because they are slow and often wrong alone.
    """
    model, found = prober.model, []
    for first, node in enumerate(model.nodes):
        if node.op_type not in QUANTIZING:
            continue
        for last in model.consumers.get(node.output[0], ()):
            ops = {node.op_type, model.nodes[last].op_type}
            if model.nodes[last].op_type in DEQUANTIZING and not ops.isdisjoint(REQUANTIZING):
                found.append((not ops.isdisjoint(("QLinearConv", "QLinearMatMul")), -last, [first, last]))
    return [nodes for *_, nodes in sorted(found)]


def _difference(prober: Prober, nodes: list[int]) -> Difference | None:
    name = prober.model.writes[nodes[-1]][0]
    got, expected = prober.ask(prober.supported(nodes), "run", [name]).outputs, prober.trace.array(name)
    if not got or expected is None:
        return None
    difference, array = output_difference(name, got[0], expected, prober.harness.tolerance), got[0].array()
    is_tipped = array is not None and is_requantization_rounding(prober.model.nodes[nodes[-1]].op_type, array, expected)
    return None if is_tipped else difference


def _is_only_the_pairs(prober: Prober, outputs: Sequence[Output]) -> bool:
    variant, feeds, harness = quantized.without_pairs(prober.model), prober.trace.feeds, prober.harness
    try:
        expected = variant and harness.reference.run(variant, feeds)
    except CannotRun:
        return False
    return bool(variant and expected and not harness.comparator(variant, feeds, expected).compare(outputs).is_different)
