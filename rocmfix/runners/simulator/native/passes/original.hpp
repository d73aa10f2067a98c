// Finds MIGraphX's own version of a function that this library wraps.
#pragma once

#include "../common/gap.hpp"

#include <migraphx/config.hpp>

#include <dlfcn.h>

#include <string>

#define SIM_QUOTE(word) #word
#define SIM_EXPAND_AND_QUOTE(word) SIM_QUOTE(word)

namespace sim {

// `member` is the mangled name after MIGraphX's namespaces. A const member function has the qualifier "K".
template <class Function> Function* original(const char* member, const char* qualifier = "") {
    const std::string version = SIM_EXPAND_AND_QUOTE(MIGRAPHX_INLINE_NS);
    const std::string symbol = text("_ZN", qualifier, "8migraphx", version.size(), version, member);
    void* found = dlsym(RTLD_NEXT, symbol.c_str());
    if (found == nullptr)
        gap("MIGraphX has no ", symbol);
    return reinterpret_cast<Function*>(found);
}

} // namespace sim
