// The kernels that only move elements. They keep every bit, whatever the type.
#include "kernels.hpp"

#include <algorithm>

namespace sim::kernels {

void fill(const Tensor& result, double value) {
    // Zero has the same bits in every type, even in those that write() does not take.
    std::uint64_t bits = 0;
    if (value != 0)
        write({result.type, {1}, {1}, &bits}, &value);
    copy({result.type, result.lens, Dims(result.rank(), 0), &bits}, result);
}

void pad_with_zeros(const Tensor& input, const Tensor& result) {
    fill(result, 0);
    Tensor from = input, to = result;
    for (Index axis = 0; axis < input.rank(); ++axis)
        from.lens[axis] = to.lens[axis] = std::min(input.lens[axis], result.lens[axis]);
    copy(from, to);
}

void reverse(const Tensor& input, const Tensor& result, const Dims& axes) {
    Tensor mirrored = input;
    for (Index axis = 0; axis < input.rank(); ++axis)
        if (std::find(axes.begin(), axes.end(), axis) != axes.end()) {
            mirrored.data = mirrored.at((input.lens[axis] - 1) * input.strides[axis]);
            mirrored.strides[axis] *= -1;
        }
    copy(mirrored, result);
}

} // namespace sim::kernels
