// Before MIGraphX removes a module, it walks the whole program for each of the module's instructions, to assert that
// no other module reads it. This tests that once. If it fails, MIGraphX's own code runs, with its assertions.
#include "../passes/original.hpp"

#include <migraphx/instruction.hpp>
#include <migraphx/program.hpp>

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

namespace migraphx {
inline namespace MIGRAPHX_INLINE_NS {

// MIGraphX defines this class in a source file. This is its first member.
struct program_impl {
    std::unordered_map<std::string, module> by_name;
};

namespace {

std::unordered_set<const instruction*> read_from_outside(const program_impl& whole) {
    std::unordered_set<const instruction*> found;
    for (const auto& [name, reader] : whole.by_name)
        for (const instruction& each : reader)
            for (const instruction_ref input : each.inputs())
                if (!reader.has_instruction(input))
                    found.insert(&*input);
    return found;
}

void stop_reading_outside(module& reader) {
    for (instruction& each : reader)
        for (const instruction_ref input : each.inputs())
            if (!reader.has_instruction(input))
                input->remove_output(each);
}

} // namespace

void program::remove_unused_modules() {
    std::unordered_set<std::string> used{get_main_module()->name()};
    for (const module* each : get_main_module()->get_sub_modules())
        used.insert(each->name());
    std::vector<std::string> unused;
    for (const auto& [name, each] : impl->by_name)
        if (!used.contains(name))
            unused.push_back(name);
    if (unused.empty())
        return;
    const auto shared = read_from_outside(*impl);
    const auto is_still_read = [&](const std::string& name) {
        const module& whole = impl->by_name.at(name);
        return std::any_of(whole.begin(), whole.end(), [&](const auto& each) { return shared.contains(&each); });
    };
    if (std::ranges::any_of(unused, is_still_read)) {
        static auto* const remove = sim::original<void(program*)>("7program21remove_unused_modulesEv");
        return remove(this);
    }
    for (const std::string& name : unused) {
        stop_reading_outside(impl->by_name.at(name));
        impl->by_name.erase(name);
    }
}

// MIGraphX defines this class in a source file too.
struct module_pm {
    void* virtual_functions;
    void* other_members[4];
    program* whole;

    void rename_module(const std::string& old_name, const std::string& new_name);
};

// The original lists all modules, to assert that it knows the name. Its one caller has just read it from one of them.
void module_pm::rename_module(const std::string& old_name, const std::string& new_name) {
    whole->rename_module(old_name, new_name);
}

} // namespace MIGRAPHX_INLINE_NS
} // namespace migraphx
