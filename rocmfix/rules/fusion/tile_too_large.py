from rocmfix.rules import Rule, Symptom


def detect(symptom: Symptom) -> str | None:
    failure = symptom.failure
    if failure and failure.is_kernel_error and "local memory" in failure.text and "exceeds limit" in failure.text:
        return "The kernel copies transposed data in tiles, and at these sizes a tile does not fit in local memory."
    return None


RULE = Rule(
    code="tile-too-large",
    title="A transposing kernel needs too much local memory",
    what="AMD's compiler rejects a kernel: `local memory (…) exceeds limit (65536)`.",
    why="""A kernel that reads or writes a transposed tensor goes through a tile in local memory. The tile's size comes
        from the prime factors of two axes. For some sizes, MIGraphX counts less memory than the kernel declares.""",
    releases="Seen on 7.1.1, on the simulator, with a float16 tensor of 5632×635.",
    at_export="Pad one of the two axes to another size.",
    with_rocmfix="`rocmfix fix` has the data copied by a kernel that uses no tiles.",
    detect=detect,
    spans_nodes=True,
    mended_by_barriers=True,
)
