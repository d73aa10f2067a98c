// Inputs are [time, batch, features] and states are [time, direction, batch, features]. The second
// direction runs backwards, and its sequences are computed flush with the end of the time axis.
#include "../common/gap.hpp"
#include "kernels.hpp"

#include <cstdlib>
#include <cstring>
#include <optional>

namespace sim::kernels {
namespace {

using Step = std::optional<Index>;

// Fills `result` in memory order. pick(step, direction, length) gives the time step to copy, or
// nothing for zeros. The source is addressed by the strides of `layout`, which need not be its own.
template <class Pick>
void gather_steps(const Tensor& source, const Tensor& layout, const Tensor& lengths, const Tensor& result,
                  const Pick& pick) {
    const std::vector<double> length_of = read<double>(lengths.flat());
    const Index batch_axis = layout.rank() - 2, size = size_of(result.type);
    const Index features = layout.lens.back(), batch = layout.lens[batch_axis];
    const Index directions = layout.rank() == 4 ? layout.lens[1] : 1;
    for (Index row = 0; row * features < result.elements(); ++row) {
        const Index item = row % batch, direction = row / batch % directions;
        const Step step = pick(row / batch / directions, direction, static_cast<Index>(length_of.at(item)));
        char* target = result.at(row * features);
        if (!step) {
            std::memset(target, 0, features * size);
            continue;
        }
        // MIGraphX does not check the lengths. A step of -1 wraps to an address gigabytes away.
        if (*step < 0 || *step >= layout.lens[0]) {
            print_line("Memory access fault: a recurrent layer reads time step ", *step, " of ", layout.lens[0],
                       " for a sequence of length ", length_of[item]);
            std::abort();
        }
        const Index start =
            *step * layout.strides[0] + direction * layout.strides[1] + item * layout.strides[batch_axis];
        for (Index i = 0; i < features; ++i)
            std::memmove(target + i * size, source.at(start + i * layout.strides.back()), size);
    }
}

} // namespace

void shift_sequences_to_end(const Tensor& input, const Tensor& lengths, const Tensor& result) {
    gather_steps(input, result, lengths, result, [&](Index step, Index, Index length) -> Step {
        const Index unused = result.lens[0] - length;
        return step >= unused ? Step(step - unused) : std::nullopt;
    });
}

void shift_states_to_start(const Tensor& states, const Tensor& lengths, const Tensor& result, bool backwards) {
    gather_steps(states, result, lengths, result, [&](Index step, Index direction, Index length) -> Step {
        const Index unused = backwards || direction == 1 ? result.lens[0] - length : 0;
        return step < length ? Step(step + unused) : std::nullopt;
    });
}

void last_states(const Tensor& states, const Tensor& lengths, const Tensor& result, bool backwards) {
    gather_steps(states, states, lengths, result, [&](Index, Index direction, Index length) -> Step {
        return backwards || direction == 1 ? 0 : length - 1;
    });
}

} // namespace sim::kernels
