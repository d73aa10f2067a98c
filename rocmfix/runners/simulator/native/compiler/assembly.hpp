// Reads the inline assembly of MIGraphX's kernels: chains of instructions on one value.
#pragma once

#include <string>
#include <vector>

namespace sim {

// A call of the kernel library's function of this name, with the value and then the modifiers.
struct AssemblyStep {
    std::string name;
    std::vector<unsigned> modifiers;
};

std::vector<AssemblyStep> parse_assembly(const std::string& source);

} // namespace sim
