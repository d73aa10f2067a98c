// Walks tensors of the same lens together, a row at a time.
#pragma once

#include "tensor.hpp"

#include <array>

namespace sim {

// Calls body(length, where the row starts in each tensor, its step in each), in row-major order.
// Rows are made as long as all the tensors' strides allow.
template <std::size_t count, class Body> void for_each_row(const std::array<Tensor, count>& tensors, const Body& body) {
    using Offsets = std::array<Index, count>;
    struct Axis {
        Index length;
        Offsets steps;
        Index position = 0;
    };
    if (tensors[0].elements() == 0)
        return;
    std::vector<Axis> axes; // the innermost is first
    for (Index axis = tensors[0].rank() - 1; axis >= 0; --axis) {
        Axis next{tensors[0].lens[axis], {}};
        bool continues = !axes.empty();
        for (std::size_t i = 0; i < count; ++i) {
            next.steps[i] = tensors[i].strides[axis];
            continues = continues && next.steps[i] == axes.back().length * axes.back().steps[i];
        }
        if (continues)
            axes.back().length *= next.length;
        else if (next.length != 1)
            axes.push_back(next);
    }
    const Axis row = axes.empty() ? Axis{1, {}} : axes.front();
    Offsets starts{};
    // Moves to the next row, as an odometer does.
    const auto advance = [&] {
        for (std::size_t outer = 1; outer < axes.size(); ++outer) {
            Axis& axis = axes[outer];
            const Index move = axis.position + 1 < axis.length ? 1 : -axis.position;
            axis.position += move;
            for (std::size_t i = 0; i < count; ++i)
                starts[i] += move * axis.steps[i];
            if (move == 1)
                return true;
        }
        return false;
    };
    do
        body(row.length, starts, row.steps);
    while (advance());
}

} // namespace sim
