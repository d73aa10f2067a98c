import numpy as np

from rocmfix.graph.data_dependence import has_fixed_course
from rocmfix.graph.protos import bodies
from rocmfix.rules import Builder, Refusal, Remedy, Repair, Rule, Site, Symptom, Value, detector
from rocmfix.rules.builder import ON_THE_HOST
from rocmfix.rules.hazard import predictor
from rocmfix.rules.structure._flatten import renamed_copy

UNBOUNDED = np.iinfo(np.int64).max
_BLANK = "Its trip count is blank, which means no limit, but MIGraphX stops such a loop after 10 trips."


def detect(site: Site, symptom: Symptom) -> str | None:
    count = site.optional(0)
    stacks = len(site.node.output) > len(site.inputs) - 2
    if count is None:
        if symptom.failure and symptom.failure.kind == "exception":
            return None
        return _BLANK
    if stacks and count.constant is None:
        return (
            f"Its trip count '{count.name}' is known only at run time, so MIGraphX gives its stacked outputs room "
            f"for exactly 10 trips. If the count never changes, --pin the input that it comes from."
        )
    if stacks and symptom.differs_in("shape") and _ends_early(site):
        return "It can end before its trip count, and MIGraphX pads its stacked outputs with zeros to the full count."
    return None


def lift_limit(site: Site, b: Builder) -> list[Value]:
    if site.domain or site.optional(0):
        raise Refusal("it has a trip count")
    carried = len(site.inputs) - 2
    if any(site.wants(position) for position in range(carried, len(site.node.output))):
        raise Refusal(f"the length of its stacked output depends on the data; {ON_THE_HOST}", Remedy.OTHER_FLAGS)
    loop = renamed_copy(b, site.node, {})
    loop.input[0] = b.const(UNBOUNDED, np.int64).name
    del loop.output[carried:]
    del bodies(loop)["body"].output[1 + carried :]
    return b.emit(loop, site.inputs)


def _ends_early(site: Site) -> bool:
    seen = site.facts.values.spec(site.node.output[-1])
    return bool(seen and seen.shape and seen.shape[0] != site.input(0).scalar)


def predict(site: Site) -> str | None:
    if site.optional(0) is None:
        return _BLANK
    stacks = any(site.wants(position) for position in range(len(site.inputs) - 2, len(site.node.output)))
    if stacks and not has_fixed_course(site.node, set(site.facts.dependence.fixed)):
        return "Data decides how many trips it makes, but MIGraphX gives its stacked outputs a fixed number of rows."
    return None


RULE = Rule(
    code="loop-trip-count",
    title="A Loop without a constant trip count is cut short or padded",
    what="""A while loop ends after 10 trips (iterations), with no message. A loop can also stack one row for each trip.
        If the trip count is known only at run time, such an output always has 10 rows. More trips write past its
        end.""",
    why="""MIGraphX reserves memory for the stacked outputs while it compiles. Without a constant trip count, it uses
        its option `max_loop_iterations`, which is 10 by default. It also uses this number when the count is blank.""",
    releases="The default is in the source from ROCm 5.2 to 7.2. Seen on 7.1.1.",
    at_export="""Write a `for` loop with a constant bound. Keep results in a preallocated tensor, and return the
        number of trips beside it.""",
    with_rocmfix="""`rocmfix fix` gives a while loop the largest possible trip count. This changes no result. For
        stacked outputs, the number of trips must be known. Use `--pin` on the input that sets it. A while loop is
        repaired even if the sample needs fewer than 10 trips.""",
    detect=detector(("Loop",), detect),
    predict=predictor(("Loop",), predict),
    repairs=(Repair(("Loop",), lift_limit, "give the loop the largest trip count", is_precaution=True),),
)
