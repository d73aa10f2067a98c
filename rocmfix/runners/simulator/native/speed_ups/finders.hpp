// What each of MIGraphX's slowest finders needs of an instruction. Each condition is a part of the finder's own
// pattern, so a finder cannot match where its condition is false.
#pragma once

#include <migraphx/instruction.hpp>

#include <array>
#include <string>
#include <string_view>

namespace sim {

// The instruction that a pattern would begin at.
struct Root {
    const migraphx::instruction& instruction;
    std::string name;
};

struct Finder {
    std::string_view name;
    bool (*may_match)(const Root&);
};

extern const std::array<Finder, 27> algebra_finders;
extern const std::array<Finder, 1> gelu_finders, fast_gelu_finders;

} // namespace sim
