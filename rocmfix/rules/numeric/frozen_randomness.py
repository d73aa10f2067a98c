from rocmfix.graph.interval import Interval
from rocmfix.graph.operator_classes import RANDOM_OPS, SHAPE_OPS
from rocmfix.rules import Rule, Site, is_op
from rocmfix.rules.hazard import predictor

_ZERO = Interval(0, 0)
_ADVICE = "Use `rocmfix deploy`, which runs this node on the host."


def _is_training(site: Site) -> bool:
    ratio, training = site.optional(1), site.optional(2)
    if training is None or (ratio and site.range_of(ratio) == _ZERO):
        return False
    return site.range_of(training) != _ZERO


def _erases(site: Site, name: str) -> bool:
    """Whether the node's result is the same whatever finite numbers that tensor holds."""
    if is_op(site, "Mul"):
        return any(each and each.name != name and site.range_of(each) == _ZERO for each in site.inputs)
    return is_op(site, *SHAPE_OPS)


def _reaches_an_output(site: Site) -> bool:
    model = site.model
    reached = list(model.writes[site.index])
    seen = set(reached)
    for name in reached:
        if name in model.outputs:
            return True
        for index in model.consumers.get(name, ()):
            if not seen.issuperset(model.writes[index]) and not _erases(site.facts.site(index), name):
                reached += model.writes[index]
                seen.update(model.writes[index])
    return False


def predict(site: Site) -> str | None:
    if (site.op_type == "Dropout" and not _is_training(site)) or not _reaches_an_output(site):
        return None
    if site.op_type == "Dropout":
        return f"It can be in training mode, and MIGraphX never drops anything. {_ADVICE}"
    return f"MIGraphX draws its random numbers once, as it compiles, so each run gets the same ones. {_ADVICE}"


RULE = Rule(
    code="frozen-randomness",
    title="A random operator gives the same numbers in each run",
    what="""RandomNormal, RandomUniform, their Like forms and Multinomial repeat one draw in each run. Dropout in
        training mode drops nothing. There is no message. Bernoulli is unknown, and its definition is frozen too.""",
    why="""The parser draws the numbers, and stores them as a constant. The GPU target does that with Multinomial's.
        Dropout is always read as Identity.""",
    releases="Seen on 7.1.1.",
    at_export="Make the noise an input of the model, and draw it in your program. Export in evaluation mode.",
    with_rocmfix="""`rocmfix deploy` draws the numbers on the host in each run. One ONNX file cannot do that, so
        `check`, `freeze` and `fix` report an error. There is none if the numbers are multiplied by 0, as when `--pin`
        sets a noise scale to 0.""",
    predict=predictor((*RANDOM_OPS, "Dropout"), predict),
    certain_headline="is not random on MIGraphX",
)
