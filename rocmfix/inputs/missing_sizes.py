"""The sizes that the user left open, for a command that needs them all."""

from collections.abc import Callable

from rocmfix.errors import InputError
from rocmfix.graph import tensors
from rocmfix.graph.model import Model
from rocmfix.inputs import shape_text, sizes
from rocmfix.inputs.phrases import some_of
from rocmfix.inputs.sizes import Sizes

_LISTED = 8


def completed(model: Model, stated: Sizes, ask: Callable[[str], str] | None) -> Sizes:
    """Asks for each shape that is open. With nobody to ask, it refuses."""
    while stated.open_axes:
        if ask is None:
            raise InputError(_refusal(stated))
        name = stated.open_axes[0].input
        answer = ask(f"Shape of input '{name}' {tensors.shape_text(stated.specs[name].shape)}, such as 1,3,224,224")
        shape = next(iter(shape_text.parse_shapes([answer], [name]).values()))
        stated = sizes.resolve(model, {**stated.extents, name: shape}, stated.named)
    return stated


def _refusal(stated: Sizes) -> str:
    axes = stated.open_axes
    inputs = list(dict.fromkeys(axis.input for axis in axes))
    flags = " ".join(_shape_flag(name, stated) for name in inputs[:_LISTED])
    if all(axis.name for axis in axes):
        flags += ", or " + " ".join(dict.fromkeys(f"--dim {axis.name}=N" for axis in axes))
    return (
        f"these sizes are still open: {some_of(map(str, axes), _LISTED)}. Pass {flags}; `rocmfix check` suggests sizes"
    )


def _shape_flag(name: str, stated: Sizes) -> str:
    shape = stated.specs[name].shape or (None,)
    words = (stated.spans.get((name, axis), size) if isinstance(size, int) else "N" for axis, size in enumerate(shape))
    return f"--shape {name}=" + ",".join(map(str, words))
