// To find common subexpressions, MIGraphX compares each instruction with all earlier ones of its name.
// This looks it up by a hash. It merges in MIGraphX's order, on which the order of each instruction's readers depends.
#include <migraphx/eliminate_common_subexpression.hpp>
#include <migraphx/instruction.hpp>
#include <migraphx/iterator_for.hpp>
#include <migraphx/module.hpp>

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

namespace migraphx {
inline namespace MIGRAPHX_INLINE_NS {
namespace {

// A constant's values are left out, since MIGraphX takes neighbouring numbers to be equal.
std::size_t hash_of(instruction_ref each) {
    std::size_t hash = std::hash<std::string>{}(each->name());
    for (const instruction_ref input : each->inputs())
        hash = hash * 31 + std::hash<const instruction*>{}(&*input);
    return each->get_shape().dynamic() ? hash : hash * 31 + each->get_shape().elements();
}

bool are_equal(instruction_ref first, instruction_ref second) { return *first == *second; }

class Merger {
  public:
    explicit Merger(module& whole) : whole(whole) {
        for (const instruction& each : whole)
            positions.emplace(&each, positions.size());
    }

    void merge_among(auto&& candidates) {
        std::unordered_set<instruction_ref, decltype(&hash_of), decltype(&are_equal)> distinct(0, hash_of, are_equal);
        for (const instruction_ref each : candidates) {
            if (each->outputs().empty())
                continue;
            if (const auto [earlier, is_new] = distinct.insert(each); !is_new) {
                whole.replace_instruction(each, *earlier);
                merge_among(readers_in_order(*earlier));
            }
        }
    }

  private:
    std::vector<instruction_ref> readers_in_order(instruction_ref source) const {
        std::vector<instruction_ref> readers = source->outputs();
        std::erase_if(readers, [&](instruction_ref each) { return !positions.contains(&*each); });
        std::ranges::sort(readers, {}, [&](instruction_ref each) { return positions.at(&*each); });
        return readers;
    }

    module& whole;
    std::unordered_map<const instruction*, std::size_t> positions;
};

} // namespace

void eliminate_common_subexpression::apply(module& whole) const { Merger(whole).merge_among(iterator_for(whole)); }

} // namespace MIGRAPHX_INLINE_NS
} // namespace migraphx
