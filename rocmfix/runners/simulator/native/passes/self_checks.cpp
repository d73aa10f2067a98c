// Debian's build checks a module after each pass, in a time that grows with the square of its size.
// These give the same answers in linear time. What they cannot vouch for goes to MIGraphX's own code.
#include "original.hpp"

#include <migraphx/instruction.hpp>
#include <migraphx/module.hpp>

#include <algorithm>
#include <list>
#include <unordered_set>

namespace migraphx {
inline namespace MIGRAPHX_INLINE_NS {

// MIGraphX defines this class in a source file. These are its first two members.
struct module_impl {
    std::list<instruction> listed;
    std::unordered_set<instruction*> indexed;

    bool contains(instruction_ref wanted) const;
};

// The original asks the index too, and then walks the list to assert that the two agree.
bool module_impl::contains(instruction_ref wanted) const {
    if (!listed.empty() && listed.size() == indexed.size())
        return indexed.contains(as_address(wanted));
    static auto* const walk =
        sim::original<bool(const module_impl*, instruction_ref)>("11module_impl8containsENS0_15instruction_refE", "K");
    return walk(this, wanted);
}

instruction_ref module::validate() const {
    std::unordered_set<const instruction*> earlier;
    const auto is_ready = [&](instruction_ref input) {
        return earlier.contains(as_address(input)) || !has_instruction(input);
    };
    for (const instruction& each : *this) {
        if (!std::ranges::all_of(each.inputs(), is_ready) || !each.valid(begin(), /*check_order=*/false)) {
            static auto* const first_invalid = sim::original<instruction_ref(const module*)>("6module8validateEv", "K");
            return first_invalid(this);
        }
        earlier.insert(&each);
    }
    return end();
}

} // namespace MIGRAPHX_INLINE_NS
} // namespace migraphx
