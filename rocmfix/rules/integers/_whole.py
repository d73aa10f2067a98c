"""Whether a float tensor holds only whole numbers, so that a Cast to an integer has nothing to cut off."""

from rocmfix.graph.operator_classes import ARITHMETIC, CASTS, MOVES, ROUNDINGS
from rocmfix.rules import Site, Value
from rocmfix.rules.ranges import formulas

_KEEPS_WHOLE = MOVES | CASTS | (ARITHMETIC - {"Div", "Mod"}) | {
    "Clip", "Concat", "CumSum", "ReduceMax", "ReduceMin", "ReduceSum", "Relu", "Sum", "Where",
}  # fmt: skip


def may_have_fraction(site: Site, value: Value) -> bool:
    names = [value.name]
    for each in map(site.value, names):
        maker = site.producer(each)
        if each.spec is not None and each.dtype.kind in "biu":
            continue
        if each.constant is not None:
            if (each.constant.astype(float) != each.constant.astype(float).round()).any():
                return True
        elif maker and maker.op_type in _KEEPS_WHOLE and all(_is_whole(maker.attr(end, 0)) for end in ("min", "max")):
            names += [name for name in formulas.operands(maker) if name not in names]
        elif not (maker and maker.op_type in ROUNDINGS):
            return True
    return False


def _is_whole(number: float) -> bool:
    return float(number).is_integer()
