// Redirects calls that MIGraphX makes, for functions that cannot be wrapped by defining them again.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace sim {

// An entry in the table through which a library calls exported functions, its own included.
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

// Those of a loaded library whose mangled name begins with one of `prefixes`. None if it is not loaded.
std::vector<Import> imports_of(const char* soname, const std::vector<std::string_view>& prefixes);

} // namespace sim
