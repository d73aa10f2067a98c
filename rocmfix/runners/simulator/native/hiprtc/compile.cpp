#include "compile.hpp"

#include "../common/bytes.hpp"
#include "../common/host_cpu.hpp"
#include "../common/parallel_for.hpp"
#include "../common/process.hpp"
#include "../common/settings.hpp"
#include "../compiler/job.hpp"
#include "cache.hpp"

#include <dlfcn.h>
#include <semaphore>

namespace sim {
namespace {

namespace fs = std::filesystem;

class Scratch {
  public:
    Scratch() {
        std::error_code error;
        std::string pattern = fs::temp_directory_path(error) / "rocmfix-kernel-XXXXXX";
        if (error || mkdtemp(pattern.data()) == nullptr)
            gap("cannot make a temporary folder for the kernel compiler");
        path = fs::absolute(pattern);
    }
    Scratch(const Scratch&) = delete;
    Scratch& operator=(const Scratch&) = delete;
    ~Scratch() {
        std::error_code ignored;
        fs::remove_all(path, ignored);
    }

    fs::path path;
};

fs::path own_folder() {
    Dl_info library{};
    dladdr(reinterpret_cast<void*>(&own_folder), &library);
    return fs::path(library.dli_fname).parent_path();
}

struct Answer {
    int status = 0;
    std::string output;
    std::optional<std::string> product, rejection;
};

Answer run_compiler(const char* task, const Request& request, const std::string& precompiled_header) {
    const Scratch scratch;
    const fs::path& folder = scratch.path;
    if (!write_file(folder / job::sources, join_strings(request.sources)) ||
        !write_file(folder / job::options, join_strings(request.options)) ||
        (!precompiled_header.empty() && !write_file(folder / job::precompiled_header, precompiled_header)))
        gap("cannot write in ", folder);

    // MIGraphX starts a thread for each core of the machine, even those that we may not use.
    static std::counting_semaphore<> cores(static_cast<std::ptrdiff_t>(core_count()));
    // With Debian's folder alone on its path, the compiler finds the real hiprtc.
    const fs::path loader = setting("ROCMFIX_SIM_LOADER"), program = own_folder() / job::program;
    cores.acquire();
    const int status =
        run_tool({loader, "--library-path", loader.parent_path(), program, task, folder}, folder / "output");
    cores.release();
    return {status, read_file(folder / "output").value_or(""), read_file(folder / job::product),
            read_file(folder / job::rejection)};
}

// comgr names files by a random temporary folder.
std::string without_temporary_folders(std::string log) {
    for (std::size_t at; (at = log.find("/comgr-")) != log.npos;) {
        const std::size_t line = log.rfind('\n', at) + 1, first = log.find('/', line);
        const std::size_t last = log.find('/', log.find('/', at + 1) + 1);
        log.erase(first, last == log.npos ? last : last + 1 - first);
    }
    return log;
}

bool blames_the_machine(const std::string& log) {
    for (const char* trouble : {"unable to open output file", "cannot open output file", "IO failure", "out of memory",
                                "No space left on device", "Disk quota exceeded", "Cannot allocate memory"})
        if (log.find(trouble) != log.npos)
            return true;
    return false;
}

Verdict verdict_of(const Answer& answer) {
    if (answer.status == 0 && answer.product)
        return {true, *answer.product};
    if (WIFEXITED(answer.status) && WEXITSTATUS(answer.status) == gap_exit_status) {
        print_line(answer.output); // it has named the gap
        _exit(gap_exit_status);
    }
    const std::string log = answer.rejection.value_or("") + answer.output;
    if (answer.status == 0 && !first_error(log).empty() && !blames_the_machine(log))
        return {false, without_temporary_folders(log)};
    if (WIFSIGNALED(answer.status))
        gap("the kernel compiler died (", strsignal(WTERMSIG(answer.status)), ")\n", log);
    gap("the kernel compiler failed: ", log);
}

Verdict cached_verdict(const char* task, const Request& request, const std::function<std::string()>& get_header) {
    CacheKey key;
    key.add(task);
    key.add(host_cpu());
    key.add(join_strings(request.options));
    for (const std::string& source : request.sources)
        key.add(source);
    std::string stored = cached(key, [&] {
        const Verdict verdict = verdict_of(run_compiler(task, request, get_header ? get_header() : ""));
        return verdict.bytes + static_cast<char>(verdict.accepted);
    });
    const bool accepted = stored.back() != 0;
    stored.pop_back();
    return {accepted, std::move(stored)};
}

// hiprtc puts 570 kB of declarations before each kernel. They depend on no macro or warning of MIGraphX's.
std::string precompiled_header(const Request& kernel) {
    Request request{{"main.cpp", "\n"}, kernel.options};
    std::erase_if(request.options, [](const std::string& option) {
        return option.starts_with("-D") || option.starts_with("-W") || option == "-fno-offload-uniform-block";
    });
    Verdict header = cached_verdict(job::precompile, request, nullptr);
    if (!header.accepted)
        gap("AMD's compiler rejects even an empty kernel: ", header.bytes);
    return std::move(header.bytes);
}

} // namespace

std::string first_error(const std::string& log) {
    const std::size_t at = log.find("error: ");
    return at == log.npos ? "" : log.substr(at, log.find('\n', at) - at);
}

Verdict compile(const Request& request) {
    if (request.is_flag_probe())
        return cached_verdict(job::judge, request, nullptr);
    return cached_verdict(job::build, request, [&] { return precompiled_header(request); });
}

} // namespace sim
