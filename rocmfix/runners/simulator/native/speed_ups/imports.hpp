// Redirects calls that MIGraphX makes to itself, for functions whose names are too long to define again.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace sim {

// An entry in the table through which libmigraphx calls its own exported functions.
struct Import {
    std::string name; // demangled
    void** address;

    // Returns the function that was called until now.
    template <class Function> Function* redirect(Function* replacement) const {
        return reinterpret_cast<Function*>(exchange(reinterpret_cast<void*>(replacement)));
    }

  private:
    void* exchange(void* replacement) const;
};

// Those whose mangled name begins with one of `prefixes`.
std::vector<Import> migraphx_imports(const std::vector<std::string_view>& prefixes);

} // namespace sim
