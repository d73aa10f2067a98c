"""Logs written for these tests, in the forms that each library's source prints. The labels are model-labelled."""

import json

SRC = "/w/AMDMIGraphX/src"
GPU = f"{SRC}/targets/gpu"
ORT = "[E:onnxruntime:, sequential_executor.cc:500 ExecuteKernel] Non-zero status code returned while running \
MGXKernel_graph_g_7_0 node. Name:'MIGraphXExecutionProvider_MGXKernel_graph_g_7_0_0' Status Message: Failed to call \
function"


def thrown(words, version="2_14_0"):
    return f"terminate called after throwing an instance of 'migraphx::version_{version}::exception'\n\
  what():  {words}\nAborted (core dumped)\n"


def api(function, words):
    return f"migraphx_{function}: Error: {words}\n{ORT}\n"


def traceback(call, error):
    return f'Traceback (most recent call last):\n  File "app.py", line 9, in <module>\n    {call}\n{error}\n'


HIPRTC = f"{GPU}/compile_hip.cpp:170: compile: hiprtc: HIPRTC_ERROR_COMPILATION: Compilation failed."
SHAPES = f"{SRC}/include/migraphx/check_shapes.hpp:220: same_dims: add: Dimensions do not match"
PASS = f'Error simplify_reshapes: {SHAPES}\nDump: "/tmp/migraphx/simplify_reshapes5.mxr"\n' + thrown(SHAPES, "2_15_0")
FAULT = (
    "Memory access fault by GPU node-2 (Agent handle: 0x55) on address 0x7e00. Reason: Unknown.\nGPU core dump failed\n"
)
MLIR = thrown(f"{GPU}/mlir.cpp:790: run_backend_pipeline: MLIR backend compilation failed: Error: Lowering failed.")
OPTION = (
    "error: unknown warning option '-Wfuture' [-Werror,-Wunknown-warning-option]\n\
1 error generated when compiling for gfx900.\n"
    + thrown(HIPRTC)
)
CACHE_MISS = f"migraphx_load: Error: {SRC}/file_buffer.cpp:38: generic_read_file: Failure opening file: /cache/a.mxr\n"
NO_LIBRARY = traceback("import migraphx", "ImportError: libMIOpen.so.1: cannot open shared object file: No such file")
COMPILED = "[W:onnxruntime:, migraphx_execution_provider.cc:9 f] Model Compile: Complete\n"
ON_CPU = f"{COMPILED}[W:onnxruntime:] Some nodes were not assigned to the preferred execution providers\n"


def tuning(kernel, version="2_14_0"):
    return thrown(
        f"{GPU}/compile_ops.cpp:200: benchmark: No valid tuned compilation for {kernel} with gfx1101", version
    )


# The kind, its owner, words of the line that matters, and the log.
LOGS = [
    (
        "unsupported-card",
        "installation",
        "built for targets",
        thrown(
            f"{GPU}/device/launch.hpp:100: operator(): MIGraphX device kernel failed to launch "
            "with error: invalid device function. Trying to run a kernel for gfx1036 "
            "but MIGraphX was built for targets gfx90a."
        ),
    ),
    (
        "unsupported-card",
        "installation",
        "arch : gfx1035",
        "rocBLAS error: Cannot read /r/TensileLibrary.dat: Illegal seek for GPU arch : gfx1035\nAborted\n",
    ),
    ("no-gpu", "machine", "No device", api("program_compile", f"{GPU}/hip.cpp:70: get_device_id: No device")),
    (
        "missing-target",
        "installation",
        "target 'cpu'",
        thrown(f"{SRC}/register_target.cpp:80: make_target: Requested target 'cpu' is not loaded or not supported"),
    ),
    (
        "mixed-libraries",
        "installation",
        "undefined symbol",
        traceback("import migraphx", "ImportError: /r/libmigraphx_gpu.so.2: undefined symbol: miopenFindSolutions"),
    ),
    ("missing-library", "installation", "libMIOpen.so.1", NO_LIBRARY),
    (
        "missing-library",
        "installation",
        "amdhip64_7.dll",
        'Error loading "C:\\tools\\onnxruntime_providers_migraphx.dll" '
        'which depends on "amdhip64_7.dll" which is missing.\n',
    ),
    (
        "missing-python-module",
        "installation",
        "No module named",
        traceback("import migraphx", "ModuleNotFoundError: No module named 'migraphx'"),
    ),
    (
        "provider-setup",
        "installation",
        "not in available",
        "UserWarning: Specified provider 'MIGraphXExecutionProvider' is not in available provider names.\n",
    ),
    (
        "compiler-setup",
        "installation",
        "'utility' file not found",
        "/tmp/comgr-1a/include/t.hpp:3:10: fatal error: 'utility' file not found\n" + thrown(HIPRTC),
    ),
    (
        "stale-mxr",
        "installation",
        "version mismatch",
        api(
            "load", f"{SRC}/program.cpp:800: from_value: Error: Program version mismatch. MXR file was created using 6"
        ),
    ),
    (
        "stale-mxr",
        "installation",
        "MXR File was created",
        "[WARNING]: MXR File was created using MIGraphX version: 2.12.0, while installed MIGraphX is at 2.14.0\n",
    ),
    (
        "gpu-out-of-memory",
        "machine",
        "Gpu allocation failed",
        thrown(f"{GPU}/hip.cpp:118: allocate_gpu: Gpu allocation failed: out of memory"),
    ),
    ("host-out-of-memory", "machine", "std::bad_alloc", api("program_compile", "std::bad_alloc")),
    ("host-out-of-memory", "machine", "Killed", "$ migraphx-driver compile big.onnx\nKilled\n"),
    ("memory-access-fault", "migraphx", "Memory access fault", FAULT),
    ("gpu-hang", "machine", "GPU Hang", "HW Exception by GPU node-3 (Agent handle: 0x55) reason :GPU Hang\nAborted\n"),
    ("mlir", "migraphx", "Lowering failed", MLIR),
    (
        "file-access",
        "machine",
        "/ro/a.mxr",
        api("save", f"{SRC}/file_buffer.cpp:77: write_buffer: Failure opening file: /ro/a.mxr"),
    ),
    (
        "kernel-compiler",
        "migraphx",
        "no matching function",
        "/tmp/comgr-1a/input/main.cpp:20:5: error: no matching function for call to 'f'\n"
        "1 error generated when compiling for gfx942.\n" + api("program_compile", "std::bad_alloc"),
    ),
    ("kernel-compiler", "migraphx", "HIPRTC_ERROR_COMPILATION", thrown(HIPRTC)),
    ("tuning", "migraphx", "No valid tuned", tuning("pointwise")),
    (
        "vendor-library",
        "installation",
        "hipBlasLt call failed",
        thrown(f"{GPU}/hip_gemm_impl.cpp:90: hipblaslt_invoke: hipblaslt_invoke: hipBlasLt call failed with status 3"),
    ),
    ("vendor-library", "installation", "No invoker", "MIOpen Error: /m/conv.cpp:5: No invoker was registered\n"),
    (
        "unreadable-model",
        "model",
        "Failed reading onnx",
        thrown(f"{SRC}/onnx/onnx_parser.cpp:280: parse_from: PARSE_FROM: Failed reading onnx file: m.onnx"),
    ),
    (
        "wrong-inputs",
        "model",
        "Parameter not found",
        traceback("p.run(feeds)", f"RuntimeError: {SRC}/program.cpp:480: operator(): Parameter not found: images"),
    ),
    (
        "dynamic-shape",
        "migraphx",
        "lens() called",
        thrown(f"{SRC}/shape.cpp:375: lens: SHAPE: lens() called on a dynamic shape"),
    ),
    ("compiler-pass", "migraphx", "Error simplify_reshapes", PASS),
    ("compiler-pass", "migraphx", "same_dims", traceback("p.compile(gpu)", f"RuntimeError: {SHAPES}")),
    ("compiler-pass", "migraphx", "pointwise: Dim", thrown(SHAPES.replace("add", "pointwise"))),
    (
        "parser",
        "migraphx",
        "Unknown operator: Mish",
        api("parse_onnx_buffer", f"{SRC}/onnx/onnx_parser.cpp:576: parse_graph: Unknown operator: Mish"),
    ),
    ("operator-check", "migraphx", "same_dims", thrown(SHAPES)),
    (
        "assertion",
        "migraphx",
        "n > 0",
        f"app: {SRC}/argument.cpp:50: void migraphx::f(): Assertion `n > 0' failed.\nAborted\n",
    ),
    (
        "gpu-target",
        "migraphx",
        "invalid configuration",
        thrown(f"{GPU}/kernel.cpp:110: launch_kernel: Failed to launch kernel: invalid configuration argument"),
    ),
    ("crash", "migraphx", "Segmentation fault", "$ migraphx-driver perf m.onnx\nSegmentation fault (core dumped)\n"),
    (
        "output-buffer",
        "model",
        "main:#output_0",
        thrown(
            f"{SRC}/program.cpp:497: operator(): Incorrect shape {{float_type, {{1, 4, 6}}, {{24, 6, 1}}}} "
            "for parameter: main:#output_0 should be: float_type, {1, 4, 6}, {24, 1, 4}"
        ),
    ),
    (
        "output-buffer",
        "model",
        "not found",
        api("program_run", f"{SRC}/program.cpp:9: Parameter not found: main:#output_2"),
    ),
    (
        "verify-mismatch",
        "migraphx",
        "RMS Error",
        "FAILED: m.onnx\nRMS Error: 0.4\nMax diff: 2\nMismatch at 1: 2 != 4\n",
    ),
    ("verify-mismatch", "migraphx", "Max diff", "FAILED: m.onnx\nerror: 0.4\nMax diff: 2\n"),
    (
        "verify-mismatch",
        "migraphx",
        "Shape mismatch",
        "FAILED: m\nShape mismatch {float_type, {2}} != {float_type, {3}}\n",
    ),
    (
        "provider-outputs",
        "installation",
        "conversion to integer",
        ORT.replace(
            "Failed to call function", "utils.h:9 int onnxruntime::f() invalid input for conversion to integer"
        ),
    ),
    ("provider-outputs", "installation", "stoi", ORT.replace("Failed to call function", "stoi")),
    ("provider-on-cpu", "model", "Some nodes", ON_CPU),
    (
        "provider-on-cpu",
        "model",
        "All nodes",
        f"{COMPILED}[V:onnxruntime:] All nodes placed on [CPUExecutionProvider].\n",
    ),
    (
        "provider-on-cpu",
        "model",
        "explicitly disabled",
        traceback(
            "InferenceSession(path, options, ['MIGraphXExecutionProvider'])",
            "RuntimeError: nodes are on the CPU EP, but fallback to CPU EP has been explicitly disabled",
        ),
    ),
    (
        "crash-at-exit",
        "migraphx",
        "free(): invalid",
        f"{COMPILED}free(): invalid pointer\n#9 0x1 in __run_exit_handlers ()\n",
    ),
    (
        "crash-at-exit",
        "migraphx",
        "Segmentation fault",
        "[ MIGraphX Version: 2.15.0 ] Complete: migraphx-driver perf m.onnx\nSegmentation fault (core dumped)\n",
    ),
    (
        "hip-call",
        "machine",
        "available memory",
        thrown(f"{GPU}/hip.cpp:64: get_available_gpu_memory: Failed getting available memory: invalid argument"),
    ),
    (
        "hip-call",
        "machine",
        "HIP failure 999",
        "[E:onnxruntime:, migraphx_call.cc:9 RocmCall] HIP failure 999: unknown error",
    ),
    ("compiler-option", "installation", "-Wfuture", OPTION),
    ("hidden-error", "migraphx", "Failed to call function", f"{ORT}\n"),
    ("saved-program-missing", "machine", "/cache/a.mxr", CACHE_MISS),
    (
        "unfinished-compile",
        "migraphx",
        "Model Compile: Begin",
        "".join(
            f"[W:onnxruntime:, migraphx_execution_provider.cc:9 f] Model Compile: {each}\n"
            for each in ("Begin", "Complete", "Begin")
        ),
    ),
]


def each_line(form):
    return lambda text: "".join(form.replace("LINE", line) + "\n" for line in text.splitlines())


def dump(count):
    return "".join(f"@{n} = add(@{n - 1},@0) -> float_type, {{1, 8}}, {{8, 1}}\n" for n in range(1, count))


WRAPPINGS = {
    "as printed": str,
    "compose": each_line("ml-1  | LINE"),
    "compose with times": each_line("ml-1  | 2026-01-02T03:04:05.678901234Z LINE"),
    "kubernetes": each_line("2026-01-02T03:04:05.6+01:00 stderr F LINE"),
    "journal": each_line("Jan  2 03:04:05 box serve[81]: LINE"),
    "migraphx logger": each_line("2026-01-02 03:04:05.000006 [ERROR] [/w/AMDMIGraphX/src/pass_manager.cpp:185] LINE"),
    "quoted": each_line("> LINE"),
    "colours": each_line("\x1b[36mml |\x1b[0m \x1b[1;31mLINE\x1b[m"),
    "spelled colours": each_line("^[[1;31mLINE^[[0m"),
    "colours with no escape": each_line("[2;36mLINE[0m"),
    "docker json": lambda text: "".join(json.dumps({"log": f"{line}\n"}) + "\n" for line in text.splitlines()),
    "windows": lambda text: text.replace(SRC, "D:/n/src").replace("/", "\\").replace("\n", "\r\n"),
    "wide characters": lambda text: "\0".join(text),
    "one line": lambda text: " ".join(text.split()),
    "string": lambda text: json.dumps(text)[1:-1],
    "under a dump": lambda text: dump(300) + text,
    "in a cut dump": lambda text: dump(9)[:-20] + text,
    "after harmless errors": lambda text: f"WARNING: LAYERNORM does not support stash_type\nINFO error rate 0\n{text}",
}
