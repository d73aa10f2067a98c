"""The card, a library or a file is missing, or does not fit the rest of the installation."""

from rocmfix.crashlog.kinds.kind import DOCTOR, Kind

_LIBRARY = (
    r"(?i:migraphx|onnxruntime_pybind|amdhip|galaxyhip|"
    r"hip(?:rtc|blas)|roc(?:blas|m|tx|solver|roller)|miopen|hsa-|comgr)"
)
STALE = Kind(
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
        command=DOCTOR,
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
        command=DOCTOR,
    ),
    Kind(
        name="missing-python-module",
        owner="installation",
        title="Python does not find MIGraphX's module",
        meaning="""The module is in ROCm's `lib` folder, with one file for each Python version. Add that folder to
            `PYTHONPATH`. The package `migraphx` on PyPI is empty, and hides the real one.""",
        signs=(r"No module named '?migraphx\b|module 'migraphx' has no attribute '(?:parse_onnx|get_target|load)'",),
        stage="load",
        command=DOCTOR,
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
        command=DOCTOR,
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
        command=DOCTOR,
    ),
    STALE,
)
