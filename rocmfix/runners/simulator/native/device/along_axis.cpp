// The kernels that work on each line along one axis. A double holds every type that they take.
#include "../common/gap.hpp"
#include "kernels.hpp"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <numeric>
#include <span>

namespace sim::kernels {
namespace {

using Line = std::span<double>;

// Calls body(line of the input, line of the result).
template <class Body> void map_lines(const Tensor& input, const Tensor& result, Index axis, const Body& body) {
    std::vector<double> from = read<double>(input.with_axis_last(axis)), to(result.elements());
    const Index length = input.lens[axis], result_length = result.lens[axis];
    for (Index line = 0; line * result_length < result.elements(); ++line)
        body(Line(from).subspan(line * length, length), Line(to).subspan(line * result_length, result_length));
    write(result.with_axis_last(axis), to.data());
}

// The lowest and the highest finite value.
std::pair<double, double> range_of(Type type) {
    switch (type) {
    case Type::boolean: return {0, 1};
    case Type::int8: return {INT8_MIN, INT8_MAX};
    case Type::uint8: return {0, UINT8_MAX};
    case Type::int32: return {INT32_MIN, INT32_MAX};
    case Type::float16: return {-65504, 65504};
    case Type::bfloat16: return {-0x1.FEp127, 0x1.FEp127};
    case Type::float32: return {-FLT_MAX, FLT_MAX};
    default: gap("a search over element type ", static_cast<int>(type));
    }
}

bool comes_before(double left, double right, Order order) {
    return order == Order::largest ? left > right : left < right;
}

// A block of work-items sums `block` elements at a time by doubling, in the tensor's own type.
void scan_in_blocks(Line line, Index block, Type type) {
    const Index length = std::ssize(line);
    for (Index first = 0; first < length; first += block) {
        if (first > 0)
            line[first] = round_to(type, line[first] + line[first - 1]);
        for (Index distance = 1; distance < block; distance *= 2)
            for (Index i = std::min(first + block, length) - 1; i >= first + distance; --i)
                line[i] = round_to(type, line[i] + line[i - distance]);
    }
}

} // namespace

// The search starts from the type's limit at index -1. That index is the answer when no element
// beats it, as in a line of zeros of an unsigned type, or a line of infinities.
void arg_extreme(const Tensor& input, const Tensor& result, Index axis, Order order, bool last_of_equals) {
    const auto [lowest, highest] = range_of(input.type);
    map_lines(input, result, axis, [&](Line line, Line answer) {
        double best = order == Order::largest ? lowest : highest;
        answer[0] = -1;
        for (Index i = 0; i < std::ssize(line); ++i) {
            if (last_of_equals && std::isnan(line[i]))
                gap("ArgMax or ArgMin of a NaN with select_last_index, which depends on the order of a card's lanes");
            if (comes_before(line[i], best, order) || (last_of_equals && line[i] == best)) {
                best = line[i];
                answer[0] = i;
            }
        }
    });
}

// Equal elements keep their order here. On a card, theirs is whatever a heap leaves.
void top_k(const Tensor& input, const Tensor& values, const Tensor& indices, Index axis, Order order) {
    const auto ranking = [&](Line line) {
        if (std::any_of(line.begin(), line.end(), [](double value) { return std::isnan(value); }))
            gap("the precompiled TopK of a NaN");
        Dims positions(line.size());
        std::iota(positions.begin(), positions.end(), 0);
        std::stable_sort(positions.begin(), positions.end(),
                         [&](Index left, Index right) { return comes_before(line[left], line[right], order); });
        return positions;
    };
    map_lines(input, indices, axis,
              [&](Line line, Line best) { std::copy_n(ranking(line).begin(), best.size(), best.begin()); });
    map_lines(input, values, axis, [&](Line line, Line best) {
        const Dims positions = ranking(line);
        for (std::size_t i = 0; i < best.size(); ++i)
            best[i] = line[positions[i]];
    });
}

void log_softmax(const Tensor& input, const Tensor& result, Index axis) {
    const double lowest = range_of(input.type).first;
    map_lines(input, result, axis, [&](Line line, Line logs) {
        double largest = lowest, sum = 0;
        for (const double value : line)
            largest = std::max(largest, value);
        for (const double value : line)
            sum += std::exp(value - largest);
        // The card adds these in float32 before it subtracts, so a large maximum swallows the log.
        const float shift = static_cast<float>(std::log(sum)) + static_cast<float>(largest);
        std::transform(line.begin(), line.end(), logs.begin(), [&](double value) { return value - shift; });
    });
}

void prefix_sum(const Tensor& input, const Tensor& result, Index axis, bool exclusive, bool backwards) {
    // The block's size follows the number of lines, not their length.
    const Index lines = input.elements() / input.lens[axis];
    const Index block = lines <= 64 ? 64 : lines <= 128 ? 128 : 256;
    map_lines(input, result, axis, [&](Line line, Line sums) {
        if (backwards)
            std::reverse(line.begin(), line.end());
        scan_in_blocks(line, block, input.type);
        const int leading_zeros = exclusive ? 1 : 0;
        std::copy(line.begin(), line.end() - leading_zeros, sums.begin() + leading_zeros);
        if (backwards)
            std::reverse(sums.begin(), sums.end());
    });
}

} // namespace sim::kernels
