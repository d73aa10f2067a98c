"""A written model records the ranges of values that it was made for, so that later commands know them."""

import json

from onnx import ModelProto

from rocmfix.errors import InputError
from rocmfix.graph import protos
from rocmfix.graph.interval import Interval
from rocmfix.graph.model import Model

KEY = "rocmfix.value_ranges"


def record(proto: ModelProto, model: Model) -> None:
    known = {name: each for name, each in model.value_ranges.items() if name in model.input_specs}
    narrow = {name: each for name, each in known.items() if each != Interval.of_type(model.input_specs[name].dtype)}
    protos.keep_items(proto.metadata_props, lambda entry: entry.key != KEY)
    if narrow:
        proto.metadata_props.add(key=KEY, value=json.dumps({name: str(each) for name, each in narrow.items()}))


def recorded(model: Model) -> list[str]:
    """As `--value` takes them."""
    text = next((entry.value for entry in model.proto.metadata_props if entry.key == KEY), "{}")
    try:
        return [f"{name}={each}" for name, each in json.loads(text).items() if name in model.input_specs]
    except (ValueError, AttributeError, RecursionError):
        raise InputError(f"the model's metadata {KEY} is damaged; remove it, or write the model again") from None
