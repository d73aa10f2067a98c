// MIGraphX means to repeat its simplifications until a round changes nothing. But it never clears its mark of a
// change, so one change in the first round brings all the others, in loops that are three deep.
#include "../passes/original.hpp"

#include <migraphx/instruction.hpp>
#include <migraphx/module.hpp>

#include <algorithm>
#include <unordered_map>

namespace migraphx {
inline namespace MIGRAPHX_INLINE_NS {
namespace {

// All that a pass can see of a module, apart from addresses: a round may take an instruction out and put it back.
class Snapshot {
  public:
    explicit Snapshot(const module& whole) {
        std::unordered_map<const instruction*, std::uintptr_t> positions(whole.size());
        for (const instruction& each : whole)
            positions.emplace(&each, positions.size());
        const auto link = [&](const std::vector<instruction_ref>& others) {
            links.push_back(others.size());
            for (const instruction_ref other : others) {
                const auto found = positions.find(&*other);
                links.push_back(found == positions.end() ? reinterpret_cast<std::uintptr_t>(&*other) : found->second);
            }
        };
        steps.reserve(whole.size());
        for (const instruction& each : whole) {
            const bool is_literal = each.inputs().empty() && each.name() == "@literal";
            steps.push_back({each.get_operator(), each.get_shape(), is_literal ? each.get_literal() : no_literal(),
                             each.module_inputs(), each.is_normalized()});
            link(each.inputs());
            link(each.outputs());
            for (const instruction_ref input : each.inputs())
                if (!positions.contains(&*input))
                    link(input->outputs());
        }
    }

    bool operator==(const Snapshot& other) const { return links == other.links && steps == other.steps; }

  private:
    struct Step {
        operation computes;
        shape result;
        literal constant; // held, so that no other can take its address
        std::vector<module_ref> modules;
        bool is_normalized;

        bool operator==(const Step& other) const {
            return constant.data() == other.constant.data() && modules == other.modules &&
                   is_normalized == other.is_normalized && result == other.result && computes == other.computes;
        }
    };

    static const literal& no_literal() {
        static const literal none;
        return none;
    }

    std::vector<Step> steps;
    std::vector<std::uintptr_t> links;
};

} // namespace

void module::repeat_while_changes(std::size_t rounds, const std::function<void()>& round) {
    static auto* const repeat = sim::original<void(module*, std::size_t, const std::function<void()>&)>(
        "6module20repeat_while_changesEmRKSt8functionIFvvEE");
    Snapshot before(*this);
    bool is_settled = false;
    repeat(this, rounds, [&] {
        if (is_settled)
            return;
        round();
        Snapshot after(*this);
        is_settled = after == before;
        before = std::move(after);
    });
}

} // namespace MIGRAPHX_INLINE_NS
} // namespace migraphx
