from rocmfix.rules import Rule, Symptom


def detect(symptom: Symptom) -> str | None:
    failure = symptom.failure
    if failure and symptom.group and failure.compiler_pass == "fuse_pointwise":
        return "MIGraphX fails while it joins these nodes into one kernel."
    return None


RULE = Rule(
    code="pointwise-fusion",
    title="Fusing pointwise nodes fails",
    what="The pass `fuse_pointwise` throws, fails an assertion or never ends. Only the simulator names the pass.",
    why="""MIGraphX joins neighbouring pointwise nodes into one kernel, which may have several outputs. It miscounts
        the inputs where two of them become the same broadcast. It can loop for ever where the body of an If reads one
        of the outputs.""",
    releases="Seen on 7.1.1, on the simulator.",
    at_export="No change at export is known to help.",
    with_rocmfix="`rocmfix fix` searches for the fewest barriers that stop the fusion.",
    detect=detect,
    spans_nodes=True,
    mended_by_barriers=True,
)
