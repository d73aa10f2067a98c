"""Whether a sample fits a model's input, and if not, the likely slip and its remedy."""

import math
from collections.abc import Sequence

import numpy as np

from rocmfix.errors import InputError
from rocmfix.findings import Dim
from rocmfix.graph.tensors import Array, Spec, shape_text
from rocmfix.inputs.command_line import join

_TYPES_BY_WIDTH = {1: "uint8", 2: "float16", 4: "float32", 8: "float64"}
_INTEGERS_BY_WIDTH = {4: "int32", 8: "int64"}
_LAYOUTS = {3: ("CHW", "HWC"), 4: ("NCHW", "NHWC"), 5: ("NCDHW", "NDHWC")}


def fitted(array: Array, name: str, spec: Spec, source: str) -> Array:
    """The array as the input takes it. Values are never converted: a wrong type usually means wrong preprocessing."""
    subject = f"input {name!r} from {source}"
    if spec.dtype.kind == "O" and array.dtype.kind in "US":
        try:
            array = np.asarray(np.char.decode(array, "utf-8") if array.dtype.kind == "S" else array).astype(object)
        except (ValueError, SystemError):
            raise InputError(f"{subject}: its strings are not valid text; save them as UTF-8") from None
    elif array.dtype.name.startswith("void") and spec.dtype.kind == "V" and array.itemsize == spec.dtype.itemsize:
        # .npy has no name for bfloat16 and its kin, and keeps only their bytes.
        array = array.view(spec.dtype)
    if array.dtype != spec.dtype:
        wanted = "str" if spec.dtype.kind == "O" else str(spec.dtype)
        raise InputError(
            f"{subject}: the model takes {wanted}, this is {array.dtype}; "
            f"convert it with .astype({wanted!r}), after the preprocessing that the model expects"
        )
    check_shape(array.shape, spec, subject)
    return array


def check_shape(shape: tuple[int, ...], spec: Spec, subject: str) -> None:
    if spec.shape is not None and not _fits(shape, spec.shape):
        both = f"the model takes {shape_text(spec.shape)}, this is {shape_text(shape)}"
        raise InputError(f"{subject}: {both}: {_shape_slip(shape, spec.shape)}")


def shape_holding(count: int, spec: Spec) -> tuple[int, ...] | None:
    """The only shape of the input that has this many elements, if there is exactly one."""
    if spec.shape is None or open_axes(spec) > 1:
        return None
    shape = tuple(size if isinstance(size, int) else count // max(spec.size, 1) for size in spec.shape)
    return shape if math.prod(shape) == count else None


def open_axes(spec: Spec) -> int:
    return sum(not isinstance(size, int) for size in spec.shape or ())


def raw_shape(size: int, name: str, spec: Spec, source: str) -> tuple[int, ...]:
    """The shape of a headerless file of `size` bytes."""
    subject, width = f"input {name!r} from {source}", spec.dtype.itemsize
    if spec.dtype.kind == "O":
        raise InputError(f"{subject}: a raw file cannot hold strings; give a .npy or .pb file")
    if spec.shape is None or open_axes(spec) > 1:
        raise InputError(
            f"{subject}: a raw file has no shape, and the model leaves it open, as {shape_text(spec.shape)}; "
            f"add {join(['--shape', f'{name}=SIZES'])}"
        )
    shape = None if size % width else shape_holding(size // width, spec)
    if shape is not None and (size or not spec.size):
        return shape
    needed = spec.size * width
    wanted = f"a multiple of {needed:,}" if open_axes(spec) else f"{needed:,}"
    raise InputError(f"{subject}: the file has {size:,} bytes, and {spec} takes {wanted}{_size_slip(size, spec)}")


def _fits(shape: Sequence[int], declared: Sequence[Dim]) -> bool:
    return len(shape) == len(declared) and all(
        size == wanted or not isinstance(wanted, int) for size, wanted in zip(shape, declared, strict=True)
    )


def _shape_slip(shape: tuple[int, ...], declared: tuple[Dim, ...]) -> str:
    if len(shape) == len(declared):
        if layout := _layout_slip(shape, declared, ""):
            return layout
        axis = next(axis for axis in range(len(shape)) if not _fits([shape[axis]], [declared[axis]]))
        return (
            f"axis {axis} must be {declared[axis]}, not {shape[axis]}; resize the sample, or correct --shape or --dim"
        )
    ranks = f"rank {len(shape)} for rank {len(declared)}"
    if _fits((1, *shape), declared):
        return f"{ranks}; add the batch axis with array[None]"
    if layout := _layout_slip((1, *shape), declared, "[None]"):
        return f"{ranks}, and {layout}"
    if shape[:1] == (1,) and _fits(shape[1:], declared):
        return f"{ranks}; drop the first axis with array[0]"
    return f"{ranks}; reshape the sample"


def _layout_slip(shape: tuple[int, ...], declared: tuple[Dim, ...], before: str) -> str | None:
    if len(shape) != len(declared) or len(shape) not in _LAYOUTS:
        return None
    first, last = _LAYOUTS[len(shape)]
    for given, wanted in ((last, first), (first, last)):
        order = tuple(given.index(axis) for axis in wanted)
        if isinstance(declared[wanted.index("C")], int) and _fits([shape[axis] for axis in order], declared):
            return f"{given} given for {wanted}; reorder it with array{before}.transpose{order}"
    return None


def _size_slip(size: int, spec: Spec) -> str:
    needed, remedy = spec.size * spec.dtype.itemsize, f"; write it with array.astype({str(spec.dtype)!r}).tofile(...)"
    if not size or not needed or max(size, needed) % min(size, needed):
        return "; check the sizes that it was written with, or give a .npy file, which records them"
    ratio = f": {max(size, needed) // min(size, needed)} times too {'large' if size > needed else 'small'}"
    types = {**_TYPES_BY_WIDTH, **(_INTEGERS_BY_WIDTH if spec.dtype.name in _INTEGERS_BY_WIDTH.values() else {})}
    if size % spec.size == 0 and (likely := types.get(size // spec.size)):
        article = "an" if spec.dtype.name.startswith("i") else "a"
        return f"{ratio}: {likely} data for {article} {spec.dtype} input?{remedy.replace('; w', ' W')}"
    return f"{ratio}: another batch size or number of channels? Give a .npy file, which records its shape"
