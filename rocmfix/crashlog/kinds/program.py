"""MIGraphX refuses the model, or fails in its own code."""

from rocmfix.crashlog.kinds.kind import Kind

PASS_NAME = (
    r"(?:simplify|fuse|eliminate|rewrite|propagate|split|layout|promote|normalize(?=_ops)|optimize|inline|insert|adjust"
    r"|replace|preallocate|truncate|auto(?=_contiguous)|memory(?=_coloring)|dead_code)_[a-z0-9_]{2,40}"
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
MISMATCH = Kind(
    name="verify-mismatch",
    owner="migraphx",
    is_certain=False,
    title="the GPU's results differ from those of its own `ref` target",
    meaning="""The driver's `verify` runs both on random inputs, and can exit 0 after a mismatch. A kernel or a pass may
        be wrong. But float16 rounding, or ties in a TopK or an ArgMax, also exceed its fixed tolerance. `ref` has
        faults of its own. rocmfix compares with ONNX Runtime, allows for rounding, and names the node.""",
    signs=(
        r"RMS Error: |Max diff: |Mismatch at [0-9]{1,18}: |Shape mismatch \{.{0,300}\} != \{|Failure starts at: ",
        r"FAILED: MIGraphX is not within tolerance",
    ),
    stage="run",
    shows_on="sim",
)
CRASH = Kind(
    name="crash",
    owner="migraphx",
    is_certain=False,
    is_weak=True,
    title="the process crashed in native code",
    meaning="""The log does not say where. If it happens with one model only, rocmfix can find the node. If it
        happens with every model, the installation is at fault, and `rocmfix doctor` shows how.""",
    signs=(
        r"double free or corruption|corrupted (?:size|double-linked)|pure virtual method called",
        r"(?:free|malloc|malloc_consolidate|munmap_chunk)\(\): ",
        r"[Ss]egmentation fault|segfault at|[Ff]loating point exception|Bus error|Illegal instruction",
        r"段错误|浮点数例外|总线错误|非法指令|SIG(?:SEGV|FPE|BUS|ILL)\b|(?:code|status):? (?:139|-11|136|132)\b",
        r"0x[Cc]0000005|-1073741819|3221225477|signal 11\b",
    ),
    shows_on="sim",
    probes=("MIGRAPHX_TIME_PASSES=1", "MIGRAPHX_TRACE_EVAL=1"),
)
_EXIT_FRAMES = (
    r"_dl_fini|__run_exit_handlers|__cxa_finalize|__do_global_dtors|\b(?:in |__GI_)exit \(|\(exit\+0x"
    r"|Py_Finalize|runtime state: finalizing|__call_tls_dtors|__nptl_deallocate_tsd|OrtEnv::(?:~|Release)|ReleaseEnv"
)
# The last words of the driver, of pytest, or of a program that says no more than that it is done.
_LAST_WORDS = (
    r"\] Complete[(:]|verification passed successfully|\b[0-9]{1,6} passed.{0,60} in [0-9]"
    r"|(?im:^(?:all )?(?:done|finished|exiting|shutting down)(?: in [0-9].{0,20}|[.!]{0,3})$)"
)
KINDS = (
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
        name="output-buffer",
        owner="model",
        is_certain=False,
        title="an output buffer is missing, or is not laid out as the compiled program wants it",
        meaning="""Without `offload_copy`, the caller gives a GPU buffer for each of the outputs, under a name such as
            `main:#output_0`. Make each from the program's own parameter shape, with its strides: MIGraphX can leave an
            output as a slice or a transpose of a larger tensor. `rocmfix fix` gives every output plain strides.""",
        signs=(r"(?:Parameter not found|Incorrect shape \{.{0,300}for parameter): (?:main:)?#output_",),
        stage="run",
        shows_on="sim",
    ),
    Kind(
        name="wrong-inputs",
        owner="model",
        is_certain=False,
        title="the inputs do not fit the compiled model",
        meaning="""A compiled program takes exactly the names, types and shapes that it was compiled for. Without
            `offload_copy`, it takes GPU buffers. If the name is none of the model's inputs and outputs, it may belong
            to the body of a Loop, whose state must keep one shape.""",
        signs=(
            r"Parameter not found: |Incorrect shape \{.{0,300}for parameter: |Gpu register failed",
            r"Got invalid dimensions for input|Invalid rank for input|Unexpected input data type",
            r"MIGRAPHX PYTHON: Unsupported data type|MIGraphX: param type mismatch",
            r"(?i:Invalid (?:feed )?(?:input|output) name): ?\S",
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
    MISMATCH,
    Kind(
        name="crash-at-exit",
        owner="migraphx",
        is_certain=False,
        is_weak=True,
        title="the process crashed at exit, after its work was done",
        meaning="""MIGraphX, HIP and ONNX Runtime free their state as the process ends, and the order can be wrong.
            Release each session and program before `main` returns. If that does not help, flush your files and leave
            with `_exit`, which skips that step. Libraries from different ROCm releases can cause it too.""",
        signs=(*CRASH.signs, r"Aborted|SIGABRT|已放弃|已中止|terminate called without an active exception"),
        needs=rf"{_EXIT_FRAMES}|(?:{_LAST_WORDS}).{{0,300}}\s.{{0,80}}(?:{'|'.join(CRASH.signs)})",
        stage="exit",
        command=("See whether the libraries come from one release", "rocmfix doctor"),
    ),
    CRASH,
)
