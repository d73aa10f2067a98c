// Keeps the name of the MIGraphX pass that is running in a file, where it outlives a crash or a hang.
// MIGraphX's own switches name a pass only once it has finished, or print the whole program after each.
// So this library is loaded first, and wraps the function through which every pass runs.
#include "../common/gap.hpp"
#include "original.hpp"
#include "watchdog.hpp"

#include <migraphx/pass.hpp>
#include <migraphx/pass_manager.hpp>
#include <migraphx/program.hpp>

#include <fcntl.h>
#include <unistd.h>

#include <cstdlib>
#include <exception>
#include <string>
#include <utility>

namespace {

// The name is the file's first line. What follows it is left from a longer name.
void record(const std::string& name) {
    static const char* const path = std::getenv("ROCMFIX_PASS_FILE");
    static const int file = path == nullptr ? -1 : open(path, O_WRONLY | O_CLOEXEC);
    const std::string line = name + '\n';
    if (file >= 0 && pwrite(file, line.data(), line.size(), 0) < 0)
        sim::gap("cannot write ", path);
}

} // namespace

namespace migraphx {
inline namespace MIGRAPHX_INLINE_NS {

void program::compile(const target& t, compile_options options) {
    static auto* const run = sim::original<void(program*, const target&, compile_options)>(
        "7program7compileERKNS0_6targetENS0_15compile_optionsE");
    const sim::WatchedCompile watched;
    run(this, t, options);
}

struct module_pm {
    void run_pass(const pass& next);
};

void module_pm::run_pass(const pass& next) {
    static auto* const run = sim::original<void(void*, const pass&)>("9module_pm8run_passERKNS0_4passE");
    // Other threads run passes on the pieces of one kernel, for a pass of the main thread.
    if (gettid() != getpid()) {
        run(this, next);
        return;
    }
    static std::string running;
    static std::exception_ptr recorded;
    const std::string outer = std::exchange(running, next.name());
    record(running);
    try {
        // MIGraphX defines this class in a source file, with the public interface as its only base.
        const sim::Watchdog watchdog(running, reinterpret_cast<module_pass_manager*>(this)->get_module());
        run(this, next);
    } catch (...) {
        // The innermost pass sees an exception first, and keeps the blame as it travels outwards.
        if (std::exchange(recorded, std::current_exception()) != std::current_exception())
            record(running);
        running = outer;
        throw;
    }
    running = outer;
    record(running);
}

} // namespace MIGRAPHX_INLINE_NS
} // namespace migraphx
