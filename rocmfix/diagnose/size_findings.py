"""Findings about the sizes of a model's inputs."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from rocmfix.findings import Finding
from rocmfix.inputs.choice.choosing import Choice
from rocmfix.inputs.command_line import join
from rocmfix.inputs.sizes import Sizes
from rocmfix.rules.general import input_sizes
from rocmfix.rules.rule import Rule

_LISTED = 6


def notices(sizes: Sizes) -> Iterator[Finding]:
    """The warnings that hold whatever MIGraphX says."""
    if batch := [axis for axis in sizes.open_axes if axis.is_batch]:
        flag = join(["--dim", f"{batch[0].name}=N"]) if batch[0].name else "--shape"
        message = f"MIGraphX takes 1 for {_listed(batch)}, so that is what was checked."
        yield _notice(input_sizes.OPEN_BATCH, "The batch size is open", message, f"Pass {flag} for another size.")
    for name, places in sizes.clashes.items():
        listed = _listed([f"{size} at {place}" for place, size in places.items()])
        message = f"'{name}' is {listed}. The size given for each input is used."
        advice = "`rocmfix rename-dims` with the same --shape flags gives the axes their own names."
        yield _notice(input_sizes.SHARED_NAME, "Axes that share a name have different sizes", message, advice)
    for name, spec in sizes.specs.items():
        if spec.dims and 0 in spec.dims:
            driver = join(["--input-dim", f"@{name}", *map(str, spec.dims)])
            advice = (
                f"When you load it, pass map_input_dims={ {name: list(spec.dims)} }, or {driver} to migraphx-driver."
            )
            message = f"MIGraphX reads the 0 in '{name}' {spec} as 1, unless a shape override repeats it."
            yield _notice(input_sizes.ZERO_SIZE, "An input is empty", message, advice)


def open_dimensions(sizes: Sizes, choice: Choice | None) -> Finding:
    axes = [axis for axis in sizes.open_axes if not axis.is_batch]
    message = f"MIGraphX silently takes 1 for {_listed(axes)}, so a pass would say nothing of real sizes."
    return _notice(input_sizes.OPEN_DIMENSION, "The model has open dimensions", message, _advice(sizes, choice))


def caused_by_ones(finding: Finding, sizes: Sizes, choice: Choice | None) -> Finding:
    """A failure with every open size at 1, told as the consequence that it is."""
    axes = [axis for axis in sizes.open_axes if not axis.is_batch] or list(sizes.open_axes)
    message = f"MIGraphX takes 1 for the open {_listed(axes)}, and this node cannot take that."
    rule = input_sizes.OPEN_DIMENSION
    if choice and choice.names_lie:
        rule = input_sizes.SHARED_NAME
        names = [name for name in dict.fromkeys(axis.name for axis in axes) if sum(a.name == name for a in axes) > 1]
        message += (
            f" The inputs share the dimension names {', '.join(map(repr, names))}, yet need different sizes, "
            "so no --dim can work. `rocmfix rename-dims` gives the axes their own names."
        )
    return replace(finding, code=rule.code, message=message, cause="sizes", fix="exact", advice=_advice(sizes, choice))


def shared_name_hint(sizes: Sizes, declared: Sizes) -> str:
    """For sizes that the graph refuses: whether shared names may have made them equal."""
    places: dict[str | None, set[str]] = {}
    for axis in declared.open_axes:
        if axis.name and not axis.is_batch and axis.name not in sizes.clashes:
            places.setdefault(axis.name, set()).add(axis.input)
    shared = [repr(name) for name, inputs in places.items() if len(inputs) > 1]
    if not shared:
        return "Pass other sizes with --shape or --dim."
    return f"Several inputs share the names {', '.join(shared)}. If their sizes really differ, pass a --shape for each."


def _advice(sizes: Sizes, choice: Choice | None) -> str:
    names = dict.fromkeys(axis.input for axis in sizes.open_axes)
    if choice is None:
        return f"Pass the real sizes with --shape for {_listed(list(map(repr, names)))}. None of the usual sizes ran."
    return f"Pass the real sizes. This is a guess, which was tried: {join(choice.usual_flags)}"


def _notice(rule: Rule, headline: str, message: str, advice: str) -> Finding:
    return Finding(
        code=rule.code,
        severity="warning",
        evidence="predicted",
        stage="validate",
        node=None,
        headline=headline,
        message=message,
        cause="sizes",
        advice=advice,
    )


def _listed(items: Sequence[object]) -> str:
    more = f" and {len(items) - _LISTED} more" if len(items) > _LISTED else ""
    return ", ".join(map(str, items[:_LISTED])) + more
