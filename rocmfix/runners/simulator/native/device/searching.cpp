// The kernels whose results are positions. Both read memory in its own order, ignoring strides.
#include "kernels.hpp"

#include <algorithm>
#include <cfloat>
#include <cmath>

namespace sim::kernels {

// The result has a column for every element. Those past the last one found are zero.
void nonzero(const Tensor& input, const Tensor& result) {
    const std::vector<float> values = read<float>(input.flat());
    const Index count = input.elements();
    auto* coordinates = static_cast<std::int64_t*>(result.data);
    std::fill_n(coordinates, result.elements(), 0);
    for (Index position = 0, found = 0; position < count; ++position) {
        // MIGraphX's equality takes in the next number on either side.
        if (std::abs(values[position]) <= FLT_TRUE_MIN)
            continue;
        for (Index axis = input.rank() - 1, rest = position; axis >= 0; rest /= input.lens[axis--])
            coordinates[axis * count + found] = rest % input.lens[axis];
        ++found;
    }
}

void multinomial(const Tensor& cumulative, const Tensor& uniform, const Tensor& result) {
    const std::vector<float> bounds = read<float>(cumulative.flat()), draws = read<float>(uniform);
    const Index classes = cumulative.lens.back(), samples = result.lens.back();
    std::vector<double> chosen(result.elements());
    for (Index i = 0; i < result.elements(); ++i) {
        const float* row = &bounds[i / samples * classes];
        chosen[i] = std::upper_bound(row, row + classes, draws.at(i) * row[classes - 1]) - row;
    }
    write(result, chosen.data());
}

} // namespace sim::kernels
