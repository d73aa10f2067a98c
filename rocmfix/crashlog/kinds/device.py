"""The machine, the card, a kernel or a vendor's library fails under the program."""

from rocmfix.crashlog.kinds.kind import DOCTOR, Kind

_KERNEL_SWITCHES = {
    "MIGRAPHX_DISABLE_REDUCE_FUSION=1": "reduce",
    "MIGRAPHX_DISABLE_POINTWISE_FUSION=1": "pointwise",
    "MIGRAPHX_DISABLE_PASSES=fuse_concat": "concat",
}
VENDOR = Kind(
    name="vendor-library",
    owner="installation",
    is_certain=False,
    title="MIOpen or a BLAS library refuses a call from MIGraphX",
    meaning="""The library has no kernel for this card, or none for this shape and type. Its own message, if there
        is one, stands just before MIGraphX's. The simulator replaces these libraries, so it cannot show this.""",
    signs=(
        r": MIOpen ?\w{0,30} ?: (?i:find|running|loading|get|compile|failed|invalid|miopenFind|saving|workspace)",
        r"MIOpen call failed|Load MIOpen Solution|Failed to (?:compile|execute) fusion plan",
        r"(?:rocBLAS|hipBlasLt) call failed with status",
    ),
    shows_on="gpu",
    switches={
        "MIGRAPHX_SET_GEMM_PROVIDER=rocblas": "hipblaslt",
        "MIGRAPHX_SET_GEMM_PROVIDER=hipblaslt": "rocblas",
        "MIGRAPHX_DISABLE_MIOPEN_FUSION=1": "fusion",
    },
    command=DOCTOR,
)
KERNEL = Kind(
    name="kernel-compiler",
    owner="migraphx",
    title="AMD's compiler rejects a kernel that MIGraphX generated",
    meaning="""MIGraphX writes C++ for each group of fused operators, and compiles it with hiprtc. The compiler's first
        `error:` line is the cause. What MIGraphX says after it may be meaningless.""",
    signs=(
        r"(?:comgr-|migraphx/kernels/|main\.cpp)\S{0,200}:[0-9]{1,7}:[0-9]{1,7}: (?:fatal )?error: ",
        r"(?:local memory|stack frame size|scratch memory) \([0-9]{1,12}\) exceeds limit",
        r"LLVM ERROR: (?!out of memory)|error: ran out of registers|ld\.lld: error: ",
    ),
    stage="compile",
    shows_on="sim",
    switches=_KERNEL_SWITCHES,
    rules={"tile-too-large": r"local memory \([0-9]+\) exceeds limit"},
)
HOST_MEMORY = Kind(
    name="host-out-of-memory",
    owner="machine",
    is_certain=False,
    title="the process ran out of main memory",
    meaning="""Compiling can take many times the model's size. Raise the container's memory limit, or use smaller input
        sizes. If a small model does this, MIGraphX has computed a wrong size, and the model shows where.""",
    signs=(r"Out of memory: Killed process|OOMKilled(?!\W{1,4}false)|LLVM ERROR: out of memory",),
    shows_on="sim",
    switches={"MIGRAPHX_GPU_COMPILE_PARALLEL=1": ""},
    command=("See how much memory is free", "free -h"),
)
KINDS = (
    Kind(
        name="gpu-out-of-memory",
        owner="machine",
        is_certain=False,
        title="the GPU has too little free memory",
        meaning="""Stop other programs that use the card, or use a smaller batch or half precision. Each compiled
            program keeps its own memory, and ONNX Runtime compiles again for a new input shape. If the size in the
            message is far too large for the model, MIGraphX has computed a wrong shape.""",
        signs=(
            r"Memory not available to allocate buffer|Gpu allocation failed|hipErrorOutOfMemory|HIP out of memory",
            r"(?:failed|Failed [a-z ]{1,40}|HIP failure 2|HIP error|with error): out of memory",
            r"HSA_STATUS_ERROR_OUT_OF_RESOURCES|miopenStatusAllocFailed|rocblas_status_memory_error",
            r"MIOpen: failed to preallocate|Failed to allocate memory for requested buffer",
        ),
        shows_on="gpu",
        command=("See what holds the card's memory", "rocm-smi --showmeminfo vram --showpids"),
    ),
    HOST_MEMORY,
    Kind(
        name="memory-access-fault",
        owner="migraphx",
        is_certain=False,
        title="a kernel read or wrote outside its memory",
        meaning="""The usual causes are a wrong kernel, an index in the input that is out of range, or a host pointer
            given to a program that was compiled without `offload_copy`. If every model does it, suspect the driver
            or `HSA_OVERRIDE_GFX_VERSION`. A line about a core dump after it is not the cause.""",
        signs=(
            r"Memory access fault by|an illegal memory access was encountered|hipErrorIllegalAddress",
            r"HSA_STATUS_ERROR_MEMORY_(?:APERTURE_VIOLATION|FAULT)|Memory critical error by agent",
            r"amdgpu.{0,80}page fault|Invalid address access: |KERNEL VMFault",
        ),
        stage="run",
        shows_on="sim",
        switches={"MIGRAPHX_DISABLE_MLIR=1": ""},
        probes=("MIGRAPHX_TRACE_EVAL=1",),
    ),
    Kind(
        name="gpu-hang",
        owner="machine",
        is_certain=False,
        title="the GPU stopped, and the driver gave up on it",
        meaning="""This is most often the driver, the firmware, or a card that runs another card's code through
            `HSA_OVERRIDE_GFX_VERSION`. The kernel's log (`dmesg`) says more. If only one model does it, a kernel of
            that model may never end.""",
        signs=(
            r"HW Exception by GPU|GPU Hang|the launch timed out and was terminated|unspecified launch failure",
            r"HSA_STATUS_ERROR_(?:ILLEGAL_INSTRUCTION|EXCEPTION)|uncorrectable ECC error",
            r"amdgpu.{0,80}(?:GPU reset|ring \S{1,30} timeout|MES failed to respond)",
        ),
        stage="run",
        shows_on="gpu",
        switches={"MIGRAPHX_DISABLE_MLIR=1": ""},
        probes=("MIGRAPHX_TRACE_EVAL=1",),
        command=("Test the card and the driver with a very small model", "rocmfix doctor"),
    ),
    Kind(
        name="mlir",
        owner="migraphx",
        title="MLIR cannot compile a convolution or a matrix product",
        meaning="""AMD's builds compile convolutions, matrix products and attention with rocMLIR. MIGraphX can use
            other libraries for them. The simulator has no MLIR, so only a real card shows this failure.""",
        signs=(
            r"Invalid MLIR created|MLIR backend compilation failed|Failed to compile mlir program",
            r"mlir\.cpp:[0-9]{1,7}: |Error (?:gpu::)?fuse_mlir: |Failed setting tuning key",
            r"(?i:rocmlir)\S{0,200}: .{0,400}Assertion",
            r"(?i:error): .{0,200}'(?:rock|tosa|migraphx)\.\w{1,40}' op |failed to legalize operation",
        ),
        stage="compile",
        shows_on="gpu",
        switches={"MIGRAPHX_DISABLE_MLIR=1": ""},
    ),
    Kind(
        name="file-access",
        owner="machine",
        title="a file cannot be read or written",
        meaning="""Check that the path exists in the container, that the user may use it, and that the disk has room.
            A model's external data must be beside it. MIGraphX and MIOpen also write to the temporary folder and to
            the home folder. An empty path often comes from a cache folder that is not set.""",
        signs=(
            r"^(?!.{0,200}migraphx_load: ).{0,600}?(?:Failure opening|Error reading|Error writing) file: ",
            r"^(?!.{0,200}migraphx_load: ).{0,600}?: Invalid size for: |offset is larger than file size",
            r"filesystem error: |(?:Error|what\(\)).{0,300}(?:No space left on device|readonly database)",
        ),
    ),
    KERNEL,
    Kind(
        name="tuning",
        owner="migraphx",
        title="no version of a kernel could be compiled",
        meaning="""MIGraphX compiles several versions of a kernel to keep the fastest. Here all of them failed, and it
            hides their errors. The message names the kind of kernel.""",
        signs=(
            r"No valid tuned compilation|No configs to tune|No solutions provided for|Multiple kernels without config",
        ),
        stage="compile",
        shows_on="sim",
        switches={"MIGRAPHX_DISABLE_MLIR=1": "mlir", **_KERNEL_SWITCHES},
        probes=("MIGRAPHX_TRACE_BENCHMARKING=1",),
    ),
    VENDOR,
)
