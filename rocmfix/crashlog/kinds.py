"""The table of failures that a log can show.

The patterns are the messages of MIGraphX (ROCm 5.2 to 7.2, and development), HIP, ROCr, the BLAS libraries, MIOpen and
ONNX Runtime. A line belongs to the first row that matches it. The earliest row with a line explains the log, so causes
stand above their consequences. A weak row explains a log only if no other row does.

Every repeat in a pattern is bounded, to keep the time linear. Backslashes in the line are read as slashes.
"""

from dataclasses import dataclass, field, replace
from typing import Literal

Owner = Literal["model", "migraphx", "installation", "machine"]
LogStage = Literal["load", "parse", "compile", "run"]
Place = Literal["ref", "sim", "gpu"]


@dataclass(frozen=True, kw_only=True)
class Kind:
    name: str
    owner: Owner | None
    title: str
    meaning: str
    signs: tuple[str, ...]
    stage: LogStage | None = None
    """None where it can happen at several stages. Then the log has to tell."""
    shows_on: Place | None = None
    """The least that can show it again from the model. None where the model is not the cause."""
    is_certain: bool = True
    """Whether the words leave no doubt about the owner."""
    is_last: bool = False
    """The words count only on the log's last line."""
    is_weak: bool = False
    """The words only follow from another failure, or are often harmless."""
    switches: dict[str, str] = field(default_factory=dict)
    """Each setting, with a word of the failures that it fits. If none fits a failed compile, all are offered."""
    probes: tuple[str, ...] = ()
    """Settings that avoid nothing, but make the next log say more."""
    rules: dict[str, str] = field(default_factory=dict)
    """The codes of rules, each with words that point to it only in this kind of failure."""
    command: tuple[str, str] | None = None
    """What to do on the machine that failed: a reason, and a command."""


PASS_NAME = (
    r"(?:simplify|fuse|eliminate|rewrite|propagate|split|layout|promote|normalize(?=_ops)|optimize|inline|insert|adjust"
    r"|replace|preallocate|truncate|auto(?=_contiguous)|memory(?=_coloring)|dead_code)_[a-z0-9_]{2,40}"
)
_LIBRARY = (
    r"(?i:migraphx|onnxruntime_pybind|amdhip|galaxyhip|"
    r"hip(?:rtc|blas)|roc(?:blas|m|tx|solver|roller)|miopen|hsa-|comgr)"
)
_DOCTOR = ("See what is installed and what is missing", "rocmfix doctor")
_KERNEL_SWITCHES = {
    "MIGRAPHX_DISABLE_REDUCE_FUSION=1": "reduce",
    "MIGRAPHX_DISABLE_POINTWISE_FUSION=1": "pointwise",
    "MIGRAPHX_DISABLE_PASSES=fuse_concat": "concat",
}

_KERNEL = Kind(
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
_HOST_MEMORY = Kind(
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
_STALE = Kind(
    name="stale-mxr",
    owner="installation",
    title="a saved program does not fit this MIGraphX",
    meaning="""A `.mxr` file works only with the MIGraphX release and the card that compiled it, and only if it
        was written to its end. Delete it, or empty ONNX Runtime's model cache, and compile the model again.""",
    signs=(
        r"Program version mismatch|Operator not found: |msgpack::\w{1,40}|msgpack EXT type not supported",
        r"(?:Error|what\(\)): (?:insufficient bytes|parse error)$|migraphx_load: Error: (?!.{0,400}read_\w{4,12}: )",
    ),
    stage="load",
    command=("Compile it again", "migraphx-driver compile model.onnx --gpu --binary --output model.mxr"),
)
_VENDOR = Kind(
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
    command=_DOCTOR,
)
COMPILER_PASS = Kind(
    name="compiler-pass",
    owner="migraphx",
    title="a compiler pass fails on a model that MIGraphX had read without error",
    meaning="""A pass rewrote a group of operators into something that is not valid. Each of them may work alone. The
        `ref` target skips most passes, so a test there may not show it.""",
    signs=(
        rf"Error (?:{PASS_NAME}|gpu::\w{{1,40}}|schedule): ",
        rf"/(?:{PASS_NAME}|lowering|prefuse_ops|shape_transform_descriptor|common_dims|matcher)\.[ch]pp:[0-9]{{1,7}}: ",
        r"pass produces invalid program|Invalid module \S{1,200} from compilation|Dangling reference in module",
        r"Invalid program from compilation|/gpu/(?:jit/\w{1,40}|compile_gen)\.cpp:[0-9]{1,7}: ",
        # Operators that only the passes make.
        r"\w: (?i:pointwise|reshape_lazy|(?:split_)?fused_(?:reduce|concat)|gpu::\w{1,40}): ",
        r"/op/(?:pointwise|reshape_lazy)\.hpp:[0-9]{1,7}: ",
    ),
    stage="compile",
    shows_on="sim",
    rules={"concat-of-mixed-types": "concat: Types do not match"},
)
OPERATOR_CHECK = Kind(
    name="operator-check",
    owner="migraphx",
    is_certain=False,
    title="an operator refuses the shapes or types of its inputs",
    meaning="""If ONNX Runtime runs the model on the CPU at the same input sizes, MIGraphX has misread this node or an
        earlier one. If not, the sizes are wrong. MIGraphX takes 1 for each open size that it was not given.""",
    signs=(
        r"/(?:op/\w{1,60}|check_shapes|normalize_attributes|tune_axis|operation|common|pad_calc)\.[ch]pp:[0-9]{1,7}: "
        r"(?!.{0,2000}Assertion)",
        r"\b(?:compute_shape|normalize_compute_shape|compute_broadcasted_lens|same_ndims|same_dims|same_type): ",
    ),
    shows_on="ref",
    rules={"empty-tensor": r"\{(?:[0-9]{1,18}, ){0,8}0(?:, [0-9]{1,18}){0,8}\}.{0,80}(?:broadcast|mismatch)"},
)
UNKNOWN = Kind(
    name="unknown",
    owner=None,
    title="rocmfix does not know this failure",
    meaning="With the model, rocmfix can still look for the node that causes it.",
    signs=(r"MIGraphX Error: |migraphx_\w{1,60}: Error: |what\(\): |(?i:migraphx)\S{0,200}\.[ch]pp:[0-9]{1,7}: ",),
    shows_on="sim",
)

KINDS = (
    Kind(
        name="unsupported-card",
        owner="installation",
        title="this build has no code for the card",
        meaning="""MIGraphX and the libraries under it are built for a list of architectures. Install a ROCm release
            that lists this card. A close relative's code often works: set `HSA_OVERRIDE_GFX_VERSION=10.3.0` for a
            gfx103x card, or `11.0.0` for gfx110x. If an unused integrated GPU was picked, set `HIP_VISIBLE_DEVICES`.
            A `.mxr` file that was compiled for another card fails in the same words.""",
        signs=(
            r"but MIGraphX was built for targets|hipErrorNoBinaryForGpu|Unable to find code object for all current",
            r"no kernel image is available|invalid device function|hipErrorInvalidDeviceFunction",
            r"Cannot read .{0,300}TensileLibrary|Could not initialize Tensile|HSA_STATUS_ERROR_INVALID_ISA",
            r"Failed to load module: (?:device kernel image|invalid kernel file|shared object init)",
            r"(?:invalid target ID|unsupported HIP gpu architecture|[Uu]nsupported (?:chipset|arch\w{0,8})):? '?gfx",
        ),
        command=("See the card's architecture, and whether MIGraphX can use it", "rocmfix doctor"),
    ),
    Kind(
        name="no-gpu",
        owner="machine",
        title="the process cannot see a GPU",
        meaning="""The `amdgpu` driver must be loaded, and the user must be in the `render` and `video` groups. A
            container needs `--device /dev/kfd --device /dev/dri`. `HIP_VISIBLE_DEVICES` can hide a card too.""",
        signs=(
            r"no ROCm-capable device|hipErrorNoDevice|: No device\b|Error setting device|invalid device ordinal",
            r"Failed to get device properties|HSA (?:runtime initialization|agent enumeration) failed",
            r"Unable to open /dev/kfd|/dev/kfd\W{1,4}(?i:permission denied|no such file)|ROCk module is NOT loaded",
            r"driver version is insufficient for runtime|No HIP GPUs are available",
        ),
        command=("See why the card is out of reach", "rocmfix doctor"),
    ),
    Kind(
        name="missing-target",
        owner="installation",
        title="this MIGraphX cannot load the target that was asked for",
        meaning="""Each target is a library of its own. A build may have no `cpu` target: use `gpu`, or `ref` for a
            slow test on the CPU. From ROCm 6.2 these libraries are in `lib/migraphx/lib`, which the loader must
            find.""",
        signs=(
            r"Requested target '\w{0,40}' is not loaded or not supported",
            r"migraphx_(?:cpu|gpu|ref|fpga)\.(?:so[.0-9]{0,20}: cannot open shared object|dll \()",
        ),
        stage="load",
        command=("See which targets work", "rocmfix doctor"),
    ),
    Kind(
        name="mixed-libraries",
        owner="installation",
        title="the libraries come from different releases",
        meaning="""A library was found, but it lacks a function that another one needs. MIGraphX, ROCm and ONNX Runtime
            must be built for the same ROCm release. Look for a second copy in `LD_LIBRARY_PATH` or in a pip
            package.""",
        signs=(
            rf"{_LIBRARY}.{{0,300}}(?:undefined symbol|version \S{{1,60}} not found)",
            r"undefined symbol: \w{0,20}(?:migraphx|hip|hsa_|miopen|rocblas)|Symbol not found: \w{1,200} \(",
        ),
        stage="load",
        command=_DOCTOR,
    ),
    Kind(
        name="missing-library",
        owner="installation",
        title="a library is not installed, or the loader does not find it",
        meaning="""Install the package that has the file, or add its folder to `LD_LIBRARY_PATH` (`PATH` on Windows).
            The number after `.so` must match, so a program built for another ROCm release fails like this too. ONNX
            Runtime may go on after this error, on the CPU.""",
        signs=(
            rf"{_LIBRARY}.{{0,300}}cannot open shared object file|Dynamic loading or symbol lookup failed",
            rf"(?:Failed to load library|Error loading|LoadLibrary failed|DLL load failed).{{0,300}}{_LIBRARY}",
            r"Error loading DLL: |migraphx-(?:hiprtc-)?driver: (?:command )?not found",
        ),
        stage="load",
        command=_DOCTOR,
    ),
    Kind(
        name="missing-python-module",
        owner="installation",
        title="Python does not find MIGraphX's module",
        meaning="""The module is in ROCm's `lib` folder, with one file for each Python version. Add that folder to
            `PYTHONPATH`. The package `migraphx` on PyPI is empty, and hides the real one.""",
        signs=(r"No module named '?migraphx\b|module 'migraphx' has no attribute '(?:parse_onnx|get_target|load)'",),
        stage="load",
        command=_DOCTOR,
    ),
    Kind(
        name="provider-setup",
        owner="installation",
        title="this ONNX Runtime lacks the MIGraphX provider, or one of the options given to it",
        meaning="""Only a build for MIGraphX has the provider, and the plain `onnxruntime` package hides that build if
            both are installed. The names of the options differ between releases. The model may have run on the CPU.""",
        signs=(
            r"'MIGraphXExecutionProvider' is not in available provider|Invalid MIGraphX EP option",
            r"Failed to create MIGraphXExecutionProvider|Unknown Provider Type: MIGraphX",
            r"MIGraphX execution provider is not enabled|Unknown provider option: \"?migraphx",
            r"provider_options_utils\.h:[0-9]",
        ),
        stage="load",
        command=_DOCTOR,
    ),
    Kind(
        name="compiler-setup",
        owner="installation",
        title="the kernel compiler is not set up correctly",
        meaning="""MIGraphX and MIOpen compile kernels on the machine that runs them. So that machine needs ROCm's
            compiler, its headers and its device libraries, and the C++ library's headers (`libstdc++-dev`).""",
        signs=(
            r"fatal error: '\S{1,200}' file not found|cannot find ROCm device library|Unknown hip compiler",
            r"Could not find standard C\+\+ header|Code object build failed",
        ),
        stage="compile",
        command=_DOCTOR,
    ),
    _STALE,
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
    _HOST_MEMORY,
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
    _KERNEL,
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
    _VENDOR,
    Kind(
        name="unreadable-model",
        owner="model",
        title="the file is not a whole, valid ONNX model",
        meaning="""The path may be wrong, or the download cut short, or the file a Git LFS pointer. An editing tool may
            also have left the nodes out of order.""",
        signs=(r"Failed reading onnx file|PARSE_GRAPH: invalid onnx file|INVALID_PROTOBUF|INVALID_GRAPH",),
        stage="parse",
        shows_on="ref",
    ),
    Kind(
        name="wrong-inputs",
        owner="model",
        is_certain=False,
        title="the inputs do not fit the compiled model",
        meaning="""A compiled program takes exactly the names, types and shapes that it was compiled for. Without
            `offload_copy`, it takes GPU buffers, and also wants one for each output (`main:#output_0`).""",
        signs=(
            r"Parameter not found: |Incorrect shape \{.{0,300}for parameter: |Gpu register failed",
            r"Got invalid dimensions for input|Invalid rank for input|Unexpected input data type",
            r"MIGRAPHX PYTHON: Unsupported data type",
        ),
        stage="run",
        shows_on="ref",
    ),
    Kind(
        name="dynamic-shape",
        owner="migraphx",
        title="an operator needs fixed sizes, and got a size that varies",
        meaning="""Only some of MIGraphX's operators take dynamic shapes. Give every input a fixed size. `rocmfix fix`
            can also make one static model for a range of sizes.""",
        signs=(r"SHAPE: \w{1,20}\(\) called on (?:a )?dynamic shape|(?i:dynamic shapes? (?:is |are )?not supported)",),
        shows_on="ref",
    ),
    COMPILER_PASS,
    Kind(
        name="parser",
        owner="migraphx",
        title="its parser cannot read a node of the model",
        meaning="MIGraphX covers only a part of ONNX's operators, attributes and types. The model may well be valid.",
        is_certain=False,
        signs=(r"Unknown operator: |src/onnx/\w{1,60}\.cpp:[0-9]{1,7}: |\bPARSE_\w{1,40}: |op/builder/\w{1,60}\.cpp:",),
        stage="parse",
        shows_on="ref",
    ),
    OPERATOR_CHECK,
    Kind(
        name="assertion",
        owner="migraphx",
        title="one of MIGraphX's internal checks fails",
        meaning="Only builds with assertions stop here. A build without them may crash later, or give wrong numbers.",
        signs=(r"(?i:migraphx).{0,2000}Assertion .{1,600} failed|Assertion failed: .{0,600}(?i:migraphx)",),
        shows_on="sim",
    ),
    Kind(
        name="gpu-target",
        owner="migraphx",
        is_certain=False,
        title="the GPU target cannot build or start one of the model's kernels",
        meaning="The GPU target has limits on types, shapes and layouts that the `ref` target does not have.",
        signs=(
            r"Failed to launch kernel: |MIGraphX device kernel failed to launch|Input shapes have changed: ",
            r"(?:GPU|ROCBLAS|HIPBLAS)_GEMM: |Unsupported data type on GPU|MAKE_TENSOR: |Unsupported dilations for",
        ),
        shows_on="sim",
    ),
    Kind(
        name="crash",
        owner="migraphx",
        is_certain=False,
        is_weak=True,
        title="the process crashed in native code",
        meaning="""The log does not say where. If it happens with one model only, rocmfix can find the node. If it
            happens with every model, the installation is at fault, and `rocmfix doctor` shows how.""",
        signs=(
            r"double free or corruption|corrupted (?:size|double-linked)|(?:free|malloc|munmap_chunk)\(\): ",
            r"[Ss]egmentation fault|segfault at|[Ff]loating point exception|Bus error|Illegal instruction",
            r"段错误|浮点数例外|总线错误|非法指令|SIG(?:SEGV|FPE|BUS|ILL)\b|(?:code|status):? (?:139|-11|136|132)\b",
            r"0x[Cc]0000005|-1073741819|3221225477|signal 11\b",
        ),
        shows_on="sim",
        probes=("MIGRAPHX_TIME_PASSES=1", "MIGRAPHX_TRACE_EVAL=1"),
    ),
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
    replace(_VENDOR, is_weak=True, signs=(r"MIOpen(?:\(HIP\):)? Error|(?i:rocblas(?:lt)?|hipblaslt) error",)),
    replace(
        _KERNEL,
        is_weak=True,
        is_certain=False,
        signs=(r"HIPRTC_ERROR_\w|hiprtc compilation failed|errors? generated when compiling for|: No code object",),
    ),
    replace(_HOST_MEMORY, is_weak=True, signs=(r"std::bad_alloc|bad allocation|\bMemoryError\b",)),
    replace(_STALE, is_weak=True, is_certain=False, signs=(r"MXR File was created using MIGraphX version",)),
    replace(_HOST_MEMORY, is_weak=True, signs=(r"\bKilled\b|已杀死|SIGKILL|(?:code|status):? (?:137|-9)\b",)),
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
