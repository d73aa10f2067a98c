// MIGraphX's removal of dead code asserts the order of the module at each instruction, by walking the whole list.
// This tests the order once. A module that is out of order goes to MIGraphX's own code, with its assertions.
#include "../passes/original.hpp"

#include <migraphx/dead_code_elimination.hpp>
#include <migraphx/instruction.hpp>
#include <migraphx/module.hpp>

#include <algorithm>
#include <unordered_set>

namespace migraphx {
inline namespace MIGRAPHX_INLINE_NS {
namespace {

bool is_unread(const instruction& each) { return each.outputs().empty() && each.name() != "@param"; }

// An operator with an empty result is taken to be there for its effect.
bool has_effect(const instruction& each) {
    const shape& result = each.get_shape();
    if (result.dynamic() || result.elements() != 0 || result.type() == shape::tuple_type)
        return false;
    const std::string name = each.name();
    return !name.starts_with('@') && name != "identity" && name != "allocate" && !each.is_undefined();
}

bool is_in_order(const module& whole) {
    std::unordered_set<const instruction*> earlier(whole.size());
    const auto is_ready = [&](instruction_ref input) {
        return earlier.contains(&*input) || !whole.has_instruction(input);
    };
    for (const instruction& each : whole) {
        if (!std::ranges::all_of(each.inputs(), is_ready))
            return false;
        earlier.insert(&each);
    }
    return true;
}

} // namespace

void dead_code_elimination::apply(module& whole) const {
    if (whole.size() > 0 && std::none_of(whole.begin(), std::prev(whole.end()), is_unread))
        return;
    if (whole.size() == 0 || !is_in_order(whole)) {
        static auto* const eliminate = sim::original<void(const dead_code_elimination*, module&)>(
            "21dead_code_elimination5applyERNS0_6moduleE", "K");
        return eliminate(this, whole);
    }
    std::unordered_set<const instruction*> lost_a_reader;
    for (instruction_ref kept = std::prev(whole.end()); kept != whole.begin();) {
        const instruction_ref each = std::prev(kept);
        if (is_unread(*each) && (lost_a_reader.contains(&*each) || !has_effect(*each))) {
            for (const instruction_ref input : each->inputs())
                lost_a_reader.insert(&*input);
            whole.remove_instruction(each);
        } else {
            kept = each;
        }
    }
}

} // namespace MIGRAPHX_INLINE_NS
} // namespace migraphx
