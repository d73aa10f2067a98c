from rocmfix.rules import Rule, Symptom

_PASSES = ("simplify_reshapes", "fuse_reduce", "fuse_pointwise_reduce", "split_reduce", "gpu::compile_ops", None)


def detect(symptom: Symptom) -> str | None:
    failure, op_type = symptom.failure, symptom.site.op_type
    if not (failure and symptom.group and symptom.in_gpu_pipeline and op_type.startswith(("Reduce", "Global"))):
        return None
    is_mismatch = "Dimensions do not match" in failure.text
    if failure.stage == "compile" and failure.compiler_pass in _PASSES and (is_mismatch or failure.is_kernel_error):
        return f"The optimizer joins the {op_type} with the nodes around it, and their shapes do not fit one kernel."
    return None


RULE = Rule(
    code="reduction-fusion",
    title="A reduction is fused with nodes of another shape",
    what="Compiling stops with `Dimensions do not match`, or AMD's compiler rejects a reduction's kernel.",
    why="""MIGraphX fuses a reduction with the pointwise nodes that read it. It expects them to broadcast the result
        back to the shape that was reduced. It fails where they broadcast it to another shape.""",
    releases="Seen on 7.1.1, on the simulator.",
    at_export="No change at export is known to help.",
    with_rocmfix="`rocmfix fix` searches for the fewest barriers that stop the fusion.",
    detect=detect,
    spans_nodes=True,
    mended_by_barriers=True,
)
