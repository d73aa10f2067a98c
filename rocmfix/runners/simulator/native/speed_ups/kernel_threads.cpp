// MIGraphX splits the list of kernels evenly, in order, among one thread a core. In a model of equal layers the
// threads then want the same kernel at the same time, and all but one wait for it. More threads start at more
// places in a layer. The kernel compiler itself still runs at most once a core.
#include "../passes/original.hpp"
#include "imports.hpp"

#include <migraphx/program.hpp>

#include <mutex>
#include <thread>

namespace {

unsigned thread_count() { return std::thread::hardware_concurrency() + 5; }

void start_more_threads() {
    for (const sim::Import& each :
         sim::imports_of("libmigraphx_gpu.so.2014000", {"_ZNSt6thread20hardware_concurrencyEv"}))
        each.redirect(&thread_count);
}

} // namespace

namespace migraphx {
inline namespace MIGRAPHX_INLINE_NS {

// The GPU target's library is loaded only when the target is first asked for.
void program::compile(const target& t, compile_options options) {
    static auto* const run = sim::original<void(program*, const target&, compile_options)>(
        "7program7compileERKNS0_6targetENS0_15compile_optionsE");
    static std::once_flag once;
    if (t.name() == "gpu")
        std::call_once(once, start_more_threads);
    run(this, t, options);
}

} // namespace MIGRAPHX_INLINE_NS
} // namespace migraphx
