from rocmfix.rules import Rule, Site, Symptom, detector
from rocmfix.rules.evidence import reaches
from rocmfix.rules.integers._stretch import EXACT_IN_FLOAT32, has_emulated_type


def detect(site: Site, symptom: Symptom) -> str | None:
    keys = site.input(0)
    if not symptom.in_gpu_pipeline or not symptom.differs_in("values") or not has_emulated_type(keys):
        return None
    if not reaches(site, keys, EXACT_IN_FLOAT32):
        return None
    return f"The GPU target compares {keys.dtype} as float32, so keys above 2^24 that differ by little become equal."


RULE = Rule(
    code="large-sort-keys",
    title="On a GPU, TopK and ArgMax round large integers before they compare them",
    what="""TopK, ArgMax or ArgMin of int64 keys above 2^24 gives another order, and TopK gives rounded values. There
        is no message. Models that sort points by a hash or a cell number meet this.""",
    why="The GPU target converts the keys to float32, which has no digit for units above 2^24.",
    releases="The conversion is in the source from ROCm 5.2 to 7.2. Seen on 7.1.1, on a simulated gfx90a.",
    at_export="Keep the keys below 2^31 and sort them as int32, or sort on the host.",
    with_rocmfix="""`fix` sorts in int32 where the graph, or `--value NAME=LO..HI`, proves that the keys fit. `deploy`
        runs the node on the host where they do not.""",
    detect=detector(("TopK", "ArgMax", "ArgMin"), detect),
)
