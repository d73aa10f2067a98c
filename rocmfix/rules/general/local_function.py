from rocmfix.rules import Repair, Rule, Symptom
from rocmfix.rules.general._function_body import inline_local, local_function


def detect(symptom: Symptom) -> str | None:
    if local_function(symptom.site) is None:
        return None
    outcome = "finds no" if symptom.is_unknown else "takes it for its own"
    name = symptom.site.op_type
    return f"The model defines {name} as a function. MIGraphX ignores functions, and {outcome} operator of that name."


RULE = Rule(
    code="local-function",
    title="The node calls a function that the model defines.",
    what="Parsing stops with `Unknown operator`, or a built-in operator of the same name runs instead.",
    why="MIGraphX looks a node up by its operator name alone, and never reads the model's functions.",
    releases="All.",
    at_export="Leave `export_modules_as_functions` off, or run `onnx.inliner.inline_local_functions` on the model.",
    with_rocmfix="`fix` inlines the function, then repairs any node in it that fails.",
    detect=detect,
    repairs=(Repair(None, inline_local, "inline the function", exposes=True),),
)
