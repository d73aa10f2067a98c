// Gets a kernel's verdict and its host object, from the cache or from the kernel compiler.
#pragma once

#include <string>
#include <vector>

namespace sim {

struct Request {
    std::vector<std::string> sources; // name, text, name, text…; the main file is first
    std::vector<std::string> options;

    // MIGraphX compiles a blank source to learn whether a flag exists.
    [[nodiscard]] bool is_flag_probe() const { return sources[1].find_first_not_of(" \n") == std::string::npos; }
};

struct Verdict {
    bool accepted;
    std::string bytes; // the shared object, or the compiler's log
};

Verdict compile(const Request& request);

// The line of a log that gives the cause, from `error:` on. Empty if it has none.
std::string first_error(const std::string& log);

} // namespace sim
