from rocmfix.rules import Builder, Deployment, Rule, Site, Value, is_op, repair
from rocmfix.rules.barriers import with_inputs
from rocmfix.rules.fusion._neighbours import is_folded, maker

_WORTH_A_REPAIR = 1 << 20
_WORTH_A_WARNING = 16 << 20
"""Bytes, for one node."""


def _varying(site: Site) -> list[Value]:
    return [each for each in site.inputs if each and not is_folded(site, each)]


def _scalar(site: Site) -> Value | None:
    return next((each for each in site.inputs if each and each.spec and each.spec.dims == ()), None)


def _stored_bytes(site: Site) -> int:
    """Not 0 where a Conv's bias reaches the node through other constant terms and factors."""
    if not is_op(site, "Add", "Sub") or (scalar := _scalar(site)) is None or not is_folded(site, scalar):
        return 0
    source: Site | None = site
    while source and is_op(source, "Add", "Div", "Mul", "Sub") and len(varying := _varying(source)) == 1:
        source = maker(site, varying[0])
    result = site.output().spec
    if source and is_op(source, "Conv", "ConvTranspose") and source.optional(2) and result and result.dims:
        return result.size * result.dtype.itemsize
    return 0


def needs_precaution(site: Site) -> str | None:
    return "It adds a scalar to a bias." if _stored_bytes(site) >= _WORTH_A_REPAIR else None


def predict(site: Site, _deployment: Deployment) -> str | None:
    if (stored := _stored_bytes(site)) < _WORTH_A_WARNING:
        return None
    return (
        f"MIGraphX adds its scalar to the bias of the Conv before it at full size, and stores {stored / 1e6:,.1f} MB "
        "in the compiled program. `rocmfix fix` and `deploy` avoid this."
    )


def as_a_vector(site: Site, b: Builder) -> list[Value]:
    constant = next(each for each in site.inputs if each and is_folded(site, each))
    return with_inputs(site, b, {constant.name: b.const(constant.array.reshape(1))})


RULE = Rule(
    code="scalar-after-bias",
    title="A scalar that is added after a Conv becomes a constant of the image's size",
    what="""The compile is slow, the compiled program is far larger than the model, and each run reads the large
        constant. The results are right. A HardSwish that is written as `x * clip(x + 3, 0, 6) / 6` does this.""",
    why="""The optimizer adds the scalar to the Conv's bias. It keeps that sum small for a constant of shape `[1]`, but
        not for one of rank 0.""",
    releases="Seen on 7.1.1, on the simulator (gfx90a).",
    at_export="Give the constant the shape `[1]`, or export the HardSwish operator itself.",
    with_rocmfix="""`fix` and `deploy` give the constant the shape `[1]` where it would take 1 MiB, which costs nothing.
        `check` warns at 16 MiB.""",
    predict=predict,
    needs_precaution=needs_precaution,
    only_slows=True,
    only_precautions=(repair(("Add", "Sub"), as_a_vector, "give its scalar the shape [1]"),),
)
