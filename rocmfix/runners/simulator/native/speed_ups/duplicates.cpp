// To find common subexpressions, MIGraphX compares each instruction with all earlier ones of its name.
// Most of its searches find nothing. This shows that in linear time, and leaves the others to MIGraphX.
#include "../passes/original.hpp"

#include <migraphx/eliminate_common_subexpression.hpp>
#include <migraphx/instruction.hpp>
#include <migraphx/module.hpp>

#include <unordered_set>

namespace migraphx {
inline namespace MIGRAPHX_INLINE_NS {
namespace {

// A constant's values are left out, since MIGraphX takes neighbouring numbers to be equal.
std::size_t hash_of(const instruction* each) {
    std::size_t hash = std::hash<std::string>{}(each->name());
    for (const instruction_ref input : each->inputs())
        hash = hash * 31 + std::hash<const instruction*>{}(&*input);
    return each->get_shape().dynamic() ? hash : hash * 31 + each->get_shape().elements();
}

bool are_equal(const instruction* first, const instruction* second) { return *first == *second; }

bool has_duplicates(const module& whole) {
    std::unordered_set<const instruction*, decltype(&hash_of), decltype(&are_equal)> seen(whole.size(), hash_of,
                                                                                          are_equal);
    for (const instruction& each : whole)
        if (!each.outputs().empty() && !seen.insert(&each).second)
            return true;
    return false;
}

} // namespace

void eliminate_common_subexpression::apply(module& whole) const {
    static auto* const eliminate = sim::original<void(const eliminate_common_subexpression*, module&)>(
        "30eliminate_common_subexpression5applyERNS0_6moduleE", "K");
    if (has_duplicates(whole))
        eliminate(this, whole);
}

} // namespace MIGRAPHX_INLINE_NS
} // namespace migraphx
