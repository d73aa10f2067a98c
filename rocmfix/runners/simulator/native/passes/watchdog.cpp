#include "watchdog.hpp"

#include "../common/gap.hpp"

#include <migraphx/instruction.hpp>

#include <algorithm>
#include <csignal>

namespace sim {
namespace {

// A pass takes about 4 ms for each instruction of a published model. Some are quadratic, and some copy tensors.
constexpr double least_seconds = 3, per_instruction = 0.1, per_pair_of_instructions = 1e-4, per_element = 2e-6;
constexpr double most_elements = 1e12; // a negative size reads as a huge one

timer_t timer() {
    static timer_t made = [] {
        sigevent event{};
        event.sigev_notify = SIGEV_SIGNAL;
        event.sigev_signo = SIGXCPU;
        timer_t id{};
        if (timer_create(CLOCK_THREAD_CPUTIME_ID, &event, &id) != 0)
            gap("cannot make a timer");
        return id;
    }();
    return made;
}

// These do arithmetic or run a compiler, which the module's size does not bound.
bool is_unbounded(const std::string& pass) { return pass == "propagate_constant" || pass.starts_with("gpu::compile_"); }

double seconds_for(const migraphx::module& root) {
    double instructions = 0, elements = 0;
    auto count = [&](const migraphx::module& module) {
        instructions += static_cast<double>(module.size());
        for (const migraphx::instruction& each : module)
            elements += each.get_shape().dynamic() ? 0 : static_cast<double>(each.get_shape().elements());
    };
    count(root);
    for (const migraphx::instruction& each : root)
        for (const migraphx::module* inner : each.module_inputs())
            count(*inner);
    return least_seconds + instructions * (per_instruction + instructions * per_pair_of_instructions) +
           std::min(elements, most_elements) * per_element;
}

int depth = 0;
bool is_compiling = false;

} // namespace

Watchdog::Watchdog(const std::string& pass, const migraphx::module& module) {
    const itimerspec limit{{}, {static_cast<time_t>(seconds_for(module)), 0}}, never{};
    timer_settime(timer(), 0, is_unbounded(pass) ? &never : &limit, &outer);
    if (depth++ == 0 && is_compiling)
        outer = limit;
}

Watchdog::~Watchdog() {
    --depth;
    timer_settime(timer(), 0, &outer, nullptr);
}

WatchedCompile::WatchedCompile() { is_compiling = true; }

WatchedCompile::~WatchedCompile() {
    const itimerspec never{};
    is_compiling = false;
    timer_settime(timer(), 0, &never, nullptr);
}

} // namespace sim
