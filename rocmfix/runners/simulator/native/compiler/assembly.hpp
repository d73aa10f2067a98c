// Reads the inline assembly of MIGraphX's kernels: chains of instructions on one value.
#pragma once

#include "../kernel/dpp.hpp"

#include <string>
#include <vector>

namespace sim {

// A call of the kernel library's function of this name. A chain of one DPP instruction is one call.
struct AssemblyStep {
    std::string name;
    std::vector<dpp::Step> chain;
};

std::vector<AssemblyStep> parse_assembly(const std::string& source);

} // namespace sim
