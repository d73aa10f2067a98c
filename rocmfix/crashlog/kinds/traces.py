"""Words that only follow from another failure, or are often harmless."""

from dataclasses import replace

from rocmfix.crashlog.kinds.device import HOST_MEMORY, KERNEL, VENDOR
from rocmfix.crashlog.kinds.kind import Kind
from rocmfix.crashlog.kinds.program import MISMATCH
from rocmfix.crashlog.kinds.setup import STALE

UNKNOWN = Kind(
    name="unknown",
    owner=None,
    title="rocmfix does not know this failure",
    meaning="With the model, rocmfix can still look for the node that causes it.",
    signs=(r"MIGraphX Error: |migraphx_\w{1,60}: Error: |what\(\): |(?i:migraphx)\S{0,200}\.[ch]pp:[0-9]{1,7}: ",),
    shows_on="sim",
)
_HIP_CALL = Kind(
    name="hip-call",
    owner="machine",
    is_certain=False,
    title="a call to HIP, the GPU's runtime, failed",
    meaning="""Such a call does not depend on the model. The driver may not fit this ROCm, the libraries may come from
        different releases, or the card may be out of reach. A process that forks after its first use of the GPU fails
        like this too.""",
    signs=(
        r"/gpu/(?:hip|kernel|device_name|context)\.[ch]pp:[0-9]{1,7}: |HIP failure [0-9]{1,4}: |HIP error: ",
        r"Failed getting (?:available memory|device pointer)|hip device synchronization failed|Failed hip[A-Z]",
        r"(?:Gpu (?:copy|fill)|Copy (?:to|from) gpu) failed: |Failed to (?:allocate stream|(?:create|sync) event)",
    ),
    command=("Test the driver, the libraries and the card", "rocmfix doctor"),
)
KINDS = (
    _HIP_CALL,
    Kind(
        name="compiler-option",
        owner="installation",
        is_certain=False,
        is_weak=True,
        title="the kernel compiler does not know an option that MIGraphX gave it",
        meaning="""The compiler is older than this MIGraphX expects, or another package brought its own copy. Install
            both from one ROCm release. MIGraphX also tries some options on purpose, and goes on without them. So if
            your program went on, this message is harmless.""",
        signs=(r"error: (?:unknown (?:warning option|argument)|unsupported option)",),
        stage="compile",
        command=("See which releases are installed", "rocmfix doctor"),
    ),
    replace(VENDOR, is_weak=True, signs=(r"MIOpen(?:\(HIP\):)? Error|(?i:rocblas(?:lt)?|hipblaslt) error",)),
    replace(
        KERNEL,
        is_weak=True,
        is_certain=False,
        signs=(r"HIPRTC_ERROR_\w|hiprtc compilation failed|errors? generated when compiling for|: No code object",),
    ),
    replace(HOST_MEMORY, is_weak=True, signs=(r"std::bad_alloc|bad allocation|\bMemoryError\b",)),
    replace(STALE, is_weak=True, is_certain=False, signs=(r"MXR File was created using MIGraphX version",)),
    replace(HOST_MEMORY, is_weak=True, signs=(r"\bKilled\b|已杀死|SIGKILL|(?:code|status):? (?:137|-9)\b",)),
    replace(
        _HIP_CALL, is_weak=True, signs=(r"hipError(?!NotReady|NotFound|_t)[A-Z]\w|\bhip[A-Z]\w{2,40}\S{0,80} failed",)
    ),
    replace(MISMATCH, is_weak=True, signs=(r"Non finite number found in target|^FAILED: \S{1,300}\.onnx",)),
    Kind(
        name="hidden-error",
        owner="migraphx",
        is_certain=False,
        is_weak=True,
        title="a call into MIGraphX failed, and the log lacks the reason",
        meaning="""ONNX Runtime and MIGraphX's C++ header pass on only that a call failed. MIGraphX's own words are on
            stderr, before this line. Run the program again with `2>&1`, and explain that log.""",
        signs=(r"Failed to call function",),
        shows_on="sim",
    ),
    Kind(
        name="saved-program-missing",
        owner="machine",
        is_certain=False,
        is_weak=True,
        title="a saved program could not be opened",
        meaning="""Check the path of the `.mxr` file. With ONNX Runtime's model cache this is harmless on the first run:
            the model is compiled and then saved.""",
        signs=(r"migraphx_load: Error: ",),
        stage="load",
    ),
    Kind(
        name="unfinished-compile",
        owner="migraphx",
        is_certain=False,
        is_weak=True,
        is_last=True,
        title="a compile began, and the log ends before it does",
        meaning="""A compile takes minutes, with a busy CPU and an idle GPU. ONNX Runtime compiles again for each new
            input shape. If it has not ended after an hour, a pass is probably in an endless loop.""",
        signs=(r"Model Compile: Begin",),
        stage="compile",
        shows_on="sim",
        probes=("MIGRAPHX_TIME_PASSES=1",),
    ),
    UNKNOWN,
)
