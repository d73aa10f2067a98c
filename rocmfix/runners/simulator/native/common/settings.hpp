// The ROCMFIX_SIM_* environment variables, which rocmfix sets for the process.
#pragma once

#include "gap.hpp"

#include <charconv>
#include <cstdlib>
#include <string>

namespace sim {

inline std::string setting(const char* name) {
    const char* value = std::getenv(name);
    if (value == nullptr || *value == '\0')
        gap(name, " is not set");
    return value;
}

inline std::size_t number_setting(const char* name) {
    const std::string value = setting(name);
    const char* last = value.data() + value.size();
    std::size_t number = 0;
    if (std::from_chars(value.data(), last, number).ptr != last || number == 0)
        gap(name, " must be a positive number, not ", value);
    return number;
}

inline std::size_t number_setting(const char* name, std::size_t fallback) {
    return std::getenv(name) == nullptr ? fallback : number_setting(name);
}

} // namespace sim
