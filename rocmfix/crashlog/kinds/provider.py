"""ONNX Runtime's provider fails between the application and MIGraphX, or leaves the work to the CPU."""

from dataclasses import replace

from rocmfix.crashlog.kinds.kind import Kind

_ON_CPU = Kind(
    name="provider-on-cpu",
    owner="model",
    is_certain=False,
    is_weak=True,
    title="ONNX Runtime runs some or all of it on the CPU, not on MIGraphX",
    meaning="""The provider takes only the nodes on its own list, and only if their sizes can be computed in advance.
        One rejected node can send its neighbours to the CPU too, and more than 10 send the whole model there.
        `get_providers()` still names MIGraphX first. A few shape operators on the CPU are harmless.""",
    signs=(r"fallback to CPU EP has been explicitly disabled|Falling back to \[?'?CPUExecutionProvider",),
    needs=r"(?i:migraphx)|MGXKernel",
    shows_on="provider",
)
KINDS = (
    Kind(
        name="provider-outputs",
        owner="installation",
        title="this ONNX Runtime's provider cannot read the names that MIGraphX gives to many outputs",
        meaning="""MIGraphX calls the eleventh output `main:#output_:00010`, and the provider fails to read the number.
            So a model, or a part of it, with more than 10 outputs compiles and then cannot run. Drop the outputs that
            you do not read, or run the model without the provider, with `rocmfix deploy`.""",
        signs=(
            r"invalid input for conversion to integer|onnxruntime::ToInteger\(",
            r"(?:Status Message|what\(\)|EXCEPTION ?|Error|Exception): (?:std::)?(?:invalid )?stoi\b",
        ),
        needs=r"(?i:migraphx)|MGXKernel",
        stage="run",
        shows_on="provider",
    ),
)
# Healthy programs print these warnings too, so they explain only a log that has no error.
_WARNINGS = replace(
    _ON_CPU,
    signs=(
        r"Can't eval shape|canEval(?:NodeArgument|ShapeGeneral)\]|Unsupported nodes =|, fallback to CPU",
        r"Some nodes were not assigned to the preferred|(?:All nodes|Node\(s\)) placed on \[CPUExecutionProvider",
        r"Memcpy nodes are added to the graph|Force fallback to CPU execution",
        r"(?i:providers?)\W{1,6}\['CPUExecutionProvider'\]",
    ),
    unless=r"Traceback \(|\w(?:Error|Exception): |\[[EF]:onnxruntime|Aborted|core dumped",
)
FALLBACKS = (_ON_CPU, _WARNINGS)
