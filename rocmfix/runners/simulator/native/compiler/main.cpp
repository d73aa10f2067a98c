// Compiles one kernel with AMD's real hiprtc, and carries the result over to the host.
// It is a process of its own because AMD's compiler works on one kernel at a time, and may crash.
#include "../common/bytes.hpp"
#include "../common/process.hpp"
#include "../common/settings.hpp"
#include "job.hpp"
#include "retarget.hpp"

#include <hip/hiprtc.h>

#include <csignal>
#include <sys/prctl.h>

namespace sim {
namespace {

namespace fs = std::filesystem;

std::string read_or_gap(const fs::path& path) {
    auto bytes = read_file(path);
    if (!bytes)
        gap("cannot read ", path);
    return *bytes;
}

// The compiler's destructors would take longer than the work that is left.
[[noreturn]] void answer(const fs::path& path, std::string_view bytes) {
    if (!write_file(path, bytes))
        gap("cannot write ", path);
    _exit(0);
}

template <class GetSize, class Get> std::string fetch(hiprtcProgram program, GetSize get_size, Get get) {
    std::size_t size = 0;
    get_size(program, &size);
    std::string bytes(size, '\0');
    if (size > 0)
        get(program, bytes.data());
    return bytes;
}

hiprtcProgram compile(const fs::path& folder, const std::vector<std::string>& more_options) {
    const std::string source_bytes = read_or_gap(folder / job::sources);
    const std::vector<const char*> sources = split_strings(source_bytes);
    std::vector<const char*> names, headers;
    for (std::size_t i = 2; i + 1 < sources.size(); i += 2) {
        names.push_back(sources[i]);
        headers.push_back(sources[i + 1]);
    }
    hiprtcProgram program = nullptr;
    if (hiprtcCreateProgram(&program, sources.at(1), sources.at(0), static_cast<int>(names.size()), headers.data(),
                            names.data()) != HIPRTC_SUCCESS)
        gap("AMD's compiler does not start");

    const std::string option_bytes = read_or_gap(folder / job::options) + join_strings(more_options);
    std::vector<const char*> options = split_strings(option_bytes);
    if (hiprtcCompileProgram(program, static_cast<int>(options.size()), options.data()) != HIPRTC_SUCCESS)
        answer(folder / job::rejection, fetch(program, hiprtcGetProgramLogSize, hiprtcGetProgramLog).c_str());
    return program;
}

std::string precompile(const fs::path& folder) {
    // hiprtc hands over clang's output unlinked when it sees -fgpu-rdc; clang obeys the later flag.
    hiprtcProgram program = compile(folder, {"-fgpu-rdc", "-fno-gpu-rdc", "-fpch-instantiate-templates", "-Xclang",
                                             "-emit-pch", "-Xclang", "-fmodules-embed-all-files"});
    return fetch(program, hiprtcGetBitcodeSize, hiprtcGetBitcode);
}

// The module as the optimiser hands it to the GPU's code generator. Printing it changes nothing.
std::string compile_to_ir(const fs::path& folder) {
    const fs::path dumps = folder / "ir";
    fs::create_directory(dumps);
    std::vector<std::string> options{"-mllvm", "-print-after=cg-profile", "-mllvm",
                                     "-ir-dump-directory=" + dumps.string()};
    // Validation would look for the header in the temporary folder where it was precompiled.
    if (const fs::path header = folder / job::precompiled_header; fs::exists(header))
        options.insert(options.end(), {"-Xclang", "-include-pch", "-Xclang", header, "-Xclang", "-fno-validate-pch"});
    compile(folder, options);
    const fs::directory_iterator dump(dumps);
    if (dump == fs::directory_iterator())
        gap("AMD's compiler did not print the kernel's IR");
    return read_or_gap(*dump);
}

std::string build(const fs::path& folder, const fs::path& own_folder) {
    const fs::path object = folder / "kernel.o", library = folder / "kernel.so", log = folder / "linker.log";
    retarget_to_host(compile_to_ir(folder), object);
    const fs::path loader = setting("ROCMFIX_SIM_LOADER"), system = loader.parent_path();
    // A GPU instruction that the kernel library lacks shows here, as an undefined symbol.
    if (run_tool({setting("ROCMFIX_SIM_LINKER"), "-shared", "--no-undefined", "--threads=1", "-Bsymbolic", "-s", "-z",
                  "now", "-o", library, object, own_folder / "librocmfix_kernel.so", system / "libm.so.6",
                  system / "libc.so.6", system / "libgcc_s.so.1", loader},
                 log) != 0)
        gap("a kernel does not link for the host: ", read_or_gap(log));
    return read_or_gap(library);
}

} // namespace
} // namespace sim

int main(int count, char** arguments) {
    using namespace sim;
    if (count != 3)
        gap("usage: ", job::program, " TASK FOLDER");
    const std::string_view task = arguments[1];
    const fs::path folder = arguments[2];
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    setenv("TMPDIR", folder.c_str(), 1);
    setenv("AMD_COMGR_CACHE", "0", 1); // a hit there would print no IR

    std::string product;
    if (task == job::build)
        product = build(folder, fs::path(arguments[0]).parent_path());
    else if (task == job::precompile)
        product = precompile(folder);
    else
        compile(folder, {});
    answer(folder / job::product, product);
}
