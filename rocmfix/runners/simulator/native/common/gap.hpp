// Ends the process with no verdict when the simulator cannot do what a card would.
#pragma once

#include <cstdio>
#include <sstream>
#include <string>
#include <unistd.h>

namespace sim {

inline constexpr int gap_exit_status = 86;

template <class... Parts> std::string text(const Parts&... parts) {
    std::ostringstream stream;
    (stream << ... << parts);
    return stream.str();
}

// One write, so that the lines of two threads do not mix.
template <class... Parts> void print_line(const Parts&... parts) { std::fputs(text(parts..., '\n').c_str(), stderr); }

// An exception would not do: MIGraphX catches some, and would report others as the model's fault.
template <class... Parts> [[noreturn]] void gap(const Parts&... cause) {
    std::fflush(stdout);
    print_line("\nROCMFIX-SIM-GAP: ", cause...);
    _exit(gap_exit_status);
}

} // namespace sim
