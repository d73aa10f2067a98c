// Ends the process with SIGXCPU when one pass works far longer than its module can need.
// It counts the pass's own CPU time, so a slow or busy machine does not look like a hang.
#pragma once

#include <migraphx/module.hpp>

#include <ctime>
#include <string>

namespace sim {

class Watchdog {
  public:
    Watchdog(const std::string& pass, const migraphx::module& module);
    Watchdog(const Watchdog&) = delete;
    Watchdog& operator=(const Watchdog&) = delete;
    ~Watchdog();

  private:
    itimerspec outer{}; // what was left for the pass that runs this one
};

// While this exists, what MIGraphX does between two passes and after the last is watched too.
class WatchedCompile {
  public:
    WatchedCompile();
    WatchedCompile(const WatchedCompile&) = delete;
    WatchedCompile& operator=(const WatchedCompile&) = delete;
    ~WatchedCompile();
};

} // namespace sim
