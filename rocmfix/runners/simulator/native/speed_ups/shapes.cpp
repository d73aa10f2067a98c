// Debian's build computes each instruction's shape again before and after each pass. An operator with axes takes
// long over that, because it goes through a tree of named values. This remembers its last answer.
#include "../passes/original.hpp"

#include <migraphx/instruction.hpp>

#include <cstring>
#include <unordered_map>

namespace migraphx {
inline namespace MIGRAPHX_INLINE_NS {
namespace {

struct Answer {
    operation asked; // held, so that a change has to make a copy at another address
    std::vector<shape> inputs;
    shape result;
};

constexpr std::size_t most_answers = 50'000;

// An operation is a shared pointer to its attributes.
const void* identity_of(const operation& op) {
    static_assert(sizeof op == sizeof(std::shared_ptr<void>));
    const void* attributes = nullptr;
    std::memcpy(&attributes, static_cast<const void*>(&op), sizeof attributes);
    return attributes;
}

} // namespace

shape compute_shape(const operation& op, const std::vector<instruction_ref>& inputs,
                    const std::vector<module_ref>& modules) {
    static auto* const compute =
        sim::original<shape(const operation&, const std::vector<instruction_ref>&, const std::vector<module_ref>&)>(
            "13compute_shapeERKNS0_9operationERKSt6vectorINS0_15instruction_refESaIS5_EERKS4_IPNS0_6moduleESaISB_EE");
    if (!modules.empty() || !op.need_normalization())
        return compute(op, inputs, modules);
    thread_local std::unordered_map<const void*, Answer> answers;
    std::vector<shape> shapes = to_shapes(inputs);
    if (const auto known = answers.find(identity_of(op)); known != answers.end() && known->second.inputs == shapes)
        return known->second.result;
    const shape result = compute(op, inputs, modules);
    if (answers.size() >= most_answers)
        answers.clear();
    answers.insert_or_assign(identity_of(op), Answer{op, std::move(shapes), result});
    return result;
}

} // namespace MIGRAPHX_INLINE_NS
} // namespace migraphx
