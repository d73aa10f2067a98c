"""Moves a stretch of integer nodes to int32, and keeps it equal to the original for every value.

Each tensor becomes its low 32 bits, which a GPU computes exactly. Where the graph does not prove that these are the
whole value, the 64-bit arithmetic stays beside them, and serves the elements that do not fit.
"""

from functools import reduce

import numpy as np

from rocmfix.graph.interval import INT32
from rocmfix.graph.operator_classes import BITWISE, CASTS, COMPARISONS
from rocmfix.rules import Builder, Refusal, Site, Value
from rocmfix.rules.integers import _formulas as formulas
from rocmfix.rules.integers import _stretch as nodes
from rocmfix.rules.integers._formulas import fenced
from rocmfix.rules.integers._integer import WORD, Integer
from rocmfix.rules.maths import restated
from rocmfix.rules.ranges.analysis import ValueRanges
from rocmfix.rules.shapes.layout import is_empty

SCATTER_ADDS_SINCE = 16


def in_int32(site: Site, b: Builder, *, may_round_outputs: bool = False) -> dict[str, Value]:
    """Without `may_round_outputs`, an opset that cannot keep large outputs exact is refused."""
    ranges = site.facts.ranges
    members = nodes.stretch(site, ranges)
    if not members:
        raise Refusal
    joins = b.opset >= SCATTER_ADDS_SINCE or not may_round_outputs
    mover = _Mover(b, ranges, {each.index for each in members}, joins=joins)
    replaced = {name: value for each in members for name, value in mover.move(each).items()}
    for node in b.nodes:
        node.doc_string = nodes.MARK
    return replaced


def can_join(site: Site, output: Value) -> bool:
    """Whether a model's output that may not fit int32 stays exact for the elements that do."""
    return site.opset >= SCATTER_ADDS_SINCE and _rows(output) is not None


def _rows(value: Value) -> int | None:
    return None if is_empty(value) else value.fixed_dim(0)


class _Mover:
    """It builds more than is needed. What nothing reads is pruned with the patch."""

    def __init__(self, b: Builder, ranges: ValueRanges, members: set[int], *, joins: bool) -> None:
        self._b, self._ranges, self._members, self._joins = b, ranges, members, joins
        self._moved: dict[str, Integer] = {}

    def move(self, site: Site) -> dict[str, Value]:
        made = self._cast(site) if site.op_type in CASTS else self._compute(site)
        return {
            name: self._leave(site, self._keep(site, site.value(name), each)) if isinstance(each, Integer) else each
            for name, each in zip(site.node.output, made, strict=True)
            if name
        }

    def _read(self, value: Value) -> Integer:
        b, fits = self._b, self._ranges[value.name].fits_int32
        if value.constant is not None:
            return Integer(b, b.const(value.constant, np.int32), None if fits else b.const(value.constant, np.int64))
        if value.name not in self._moved:
            low = fenced(b.cast(value, np.int32))
            self._moved[value.name] = Integer(b, low, None if fits else b.cast(value, np.int64))
        return self._moved[value.name]

    def _keep(self, site: Site, value: Value, x: Integer) -> Value:
        """Stores the result as its own type would hold it."""
        b = self._b
        if value.dtype.itemsize == 2 and self._ranges.wraps(site):
            x = Integer(b, formulas.cut_to(b, x.low, value.dtype))
        elif self._ranges[value.name].fits_int32:
            x = Integer(b, x.low)
        else:
            x = x.unsigned if value.dtype == np.uint32 else Integer(b, x.low, x.whole)
        self._moved[value.name] = x
        return value

    def _leave(self, site: Site, value: Value) -> Value:
        """In its own type again."""
        x, model = self._moved[value.name], site.model
        is_output = value.name in model.output_set
        is_rounded = any(self._is_outside(site.facts.site(each), value) for each in model.consumers.get(value.name, ()))
        if not x.wide or (value.dtype == np.uint32 and not is_rounded):
            result = x.extended
        elif is_output and self._joins and (rows := _rows(value)):
            result = x.joined(rows)
        else:
            result = x.settled
        return self._b.cast(result, value.dtype)

    def _is_outside(self, reader: Site, value: Value) -> bool:
        """Whether the reader gets the value through float32. That does no harm to a valid index of a short axis."""
        is_index = reader.op_type in ("Gather", "GatherElements") and reader.node.input[0] != value.name
        return reader.index not in self._members and not is_index

    def _cast(self, site: Site) -> list[Value | Integer]:
        b, source, target = self._b, site.input(0), site.output().dtype
        if not formulas.is_emulated(source.dtype):
            return [self._enter(site)]
        x = self._read(source)
        if formulas.is_emulated(target):
            return [x]
        if target.kind in "iu":
            return [b.cast(fenced(formulas.cut_to(b, x.low, target)), target)]
        if target.kind == "b":
            return [b.Or(b.Less(x.settled, 0), b.Greater(x.settled, 0))]
        return [b.cast(b.cast(x.settled, source.dtype) if x.wide else fenced(x.low), target)]

    def _enter(self, site: Site) -> Integer:
        b, x, result = self._b, site.input(0), site.output()
        if x.dtype.kind == "b":
            return Integer(b, formulas.from_bool(b, x))
        if x.dtype.kind != "f":
            is_fenced = x.dtype.itemsize == 1 and b.opset >= formulas.BYTES_ADD_SINCE
            return Integer(b, fenced(b.cast(fenced(x) if is_fenced else x, np.int32)))
        if self._ranges[result.name].fits_int32:
            return Integer(b, fenced(b.cast(x, np.int32)))
        wide = b.cast(b.cast(b.Where(b.Less(x, 0), b.Ceil(x), b.Floor(x)), result.dtype), np.int64)
        # ONNX Runtime too joins casts in a row.
        return Integer(b, fenced(b.cast(fenced(wide), np.int32)), wide)

    def _compute(self, site: Site) -> list[Value | Integer]:
        b, op, inputs = self._b, site.op_type, list(site.inputs)
        moving = {value.name: self._read(value) for value in nodes.operands(site)}
        data = {at: moving[name] for at in nodes.data_positions(site) if (name := site.node.input[at]) in moving}
        if op in ("Gather", "GatherElements") and site.node.input[1] in moving:
            inputs[1] = moving[site.node.input[1]].low
        lows = [data[at].low if at in data else each for at, each in enumerate(inputs)]
        wholes = [data[at].whole if at in data else each for at, each in enumerate(inputs)]
        if not data:
            return [*restated(site, b, inputs)]
        if op in nodes.ACROSS_ELEMENTS:
            return [Integer(b, fenced(b.cast(each, np.int32))) for each in restated(site, b, lows)]
        if op in nodes.MODULAR:
            return [Integer(b, *pair) for pair in zip(restated(site, b, lows), restated(site, b, wholes), strict=True)]
        if op in BITWISE:
            return [self._bitwise(op, list(data.values()))]
        if op == "BitShift" and (dtype := site.input(0).dtype).itemsize < 8:
            return [Integer(b, formulas.shifted(b, data[0].low, data[1].low, site.attr("direction"), dtype))]
        if nodes.divides_a_word(site, self._ranges):
            quotient, rest = formulas.divide_unsigned(b, data[0].low, site.input(1).array.astype(np.int64))
            return [Integer(b, quotient if op == "Div" else rest).unsigned]
        return [self._elementwise(site, list(data.values()), lows, wholes)]

    def _bitwise(self, op: str, given: list[Integer]) -> Integer:
        """Each half by itself, since no 64-bit form compiles on a GPU."""
        b = self._b

        def borrow(x: Integer) -> Value:
            return formulas.from_bool(b, b.Less(x.low, 0))

        result = Integer(b, formulas.logic(b, op, *(each.low for each in given)))
        if not any(each.wide for each in given):
            return result
        highs = [fenced(b.cast(each.words_above, np.int32)) - borrow(each) for each in given]
        above = Integer(b, formulas.logic(b, op, *highs) + borrow(result))
        return Integer(b, result.low, above.extended * WORD + result.extended)

    def _elementwise(
        self, site: Site, given: list[Integer], lows: list[Value | None], wholes: list[Value | None]
    ) -> Value | Integer:
        b, op, dtype = self._b, site.op_type, site.input(0).dtype
        fits = self._where_int32_serves(site, given)
        if op == "BitShift":
            (x, amount), direction = given, site.attr("direction")
            low = formulas.shifted(b, x.low, amount.low, direction, np.dtype(np.int32))
            by = amount.settled if site.input(1).constant is None else site.input(1)
            whole = formulas.shifted(b, x.whole, by, direction, dtype)
            if direction == "LEFT":
                return Integer(b, b.Where(amount.fits, low, 0) if amount.wide else low, whole)
        else:
            low = self._divided(site, given, fits) if op in ("Div", "Mod") else restated(site, b, lows)[0]
            if op == "Mod" and not site.attr("fmod") and dtype.kind == "i":
                whole = formulas.remainder(b, given[0].whole, given[1].whole, truncates=False)
            else:
                typed = [b.cast(each, dtype) if each and dtype == np.uint64 else each for each in wholes]
                (whole,) = restated(site, b, typed)
        if op in COMPARISONS:
            return b.Or(b.And(fits, low), b.And(b.Not(fits), whole)) if fits else low
        if not fits:
            return Integer(b, low)
        whole = b.cast(whole, np.int64)
        merged = b.Where(fits, low, fenced(b.cast(whole, np.int32)))
        return Integer(b, merged, b.Where(fits, Integer(b, low).extended, whole))

    def _where_int32_serves(self, site: Site, given: list[Integer]) -> Value | None:
        """None for everywhere. Div and Abs can make 2^31 of the lowest int32, so that one does not count."""
        b, least = self._b, -1 if site.input(0).dtype.kind == "u" else int(INT32.low)
        may_overflow = not self._ranges[site.node.output[0]].fits_int32
        checks = [each.fits for each in given if each.wide]
        for each, value in zip(given, nodes.operands(site), strict=True):
            if each.wide or (may_overflow and self._ranges[value.name].low <= least):
                checks.append(b.Greater(each.low, least))
        return reduce(b.And, checks) if checks else None

    def _divided(self, site: Site, given: list[Integer], fits: Value | None) -> Value:
        x, divisor = (each.low for each in given)
        if fits and (given[1].wide or self._ranges[site.node.input[1]].low < 1):
            divisor = self._b.Where(fits, divisor, 1)  # low bits alone can trap
        if site.op_type == "Div":
            return x / divisor
        truncates = site.attr("fmod") or all(self._ranges[name].low >= 0 for name in site.node.input)
        return formulas.remainder(self._b, x, divisor, truncates=truncates)
