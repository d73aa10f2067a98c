// Rewrites the instructions that x86 lacks, or runs differently from a GPU.
#pragma once

#include "llvm.hpp"

namespace sim {

inline constexpr unsigned shared_address_space = 3, private_address_space = 5;

struct KernelNeeds {
    std::uint64_t private_bytes = 0;
    bool cooperates = false;
    bool has_atomics = false;
};

KernelNeeds rewrite_instructions(llvm_c::Module module);

} // namespace sim
