// Spreads a loop over the cores that the process may use.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <sched.h>
#include <thread>
#include <vector>

namespace sim {

inline std::size_t core_count() {
    cpu_set_t cores;
    return sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : 1;
}

// Calls body(begin, end) on ranges that cover [0, count). `grain` is the fewest items that are
// worth a thread: about 100 microseconds of work. The body must not throw.
template <class Body> void parallel_for(std::size_t count, std::size_t grain, const Body& body) {
    grain = std::max<std::size_t>(grain, 1);
    const std::size_t threads = std::min(core_count(), count / grain);
    if (threads <= 1) {
        if (count > 0)
            body(std::size_t{0}, count);
        return;
    }
    // Several ranges a thread, so that a busy core does not hold the others up.
    const std::size_t step = std::max(grain, count / (threads * 8));
    std::atomic<std::size_t> next{0};
    const auto work = [&] {
        for (std::size_t begin; (begin = next.fetch_add(step)) < count;)
            body(begin, std::min(begin + step, count));
    };
    std::vector<std::thread> others;
    for (std::size_t i = 1; i < threads; ++i)
        others.emplace_back(work);
    work();
    for (std::thread& other : others)
        other.join();
}

} // namespace sim
