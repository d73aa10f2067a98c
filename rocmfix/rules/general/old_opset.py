"""The page for a change that `fix` makes to the whole model. No finding has this code."""

from rocmfix.rules import Rule

RULE = Rule(
    code="old-opset",
    title="The model's opset is too old for a repair.",
    what="`fix` lists a change that moves the whole model to opset 17.",
    why="""The opset is the version of ONNX's operators that a model uses. A repair may need an operator or an
        attribute that an old opset does not have.""",
    releases="All: it depends on the model, not on MIGraphX.",
    at_export="Export with opset 17 or newer.",
    with_rocmfix="""`fix` converts the model with ONNX's version converter and tries the repair again. It keeps the
        converted model only if the outputs stay the same.""",
)
