// The functions that libmigraphx_gpu imports from libmigraphx_device, with the limits that the real
// ones put on their arguments. Only this file reads MIGraphX's headers, which are slow to compile.
#include "../common/gap.hpp"
#include "kernels.hpp"
#include "view.hpp"

#include <migraphx/argument.hpp>

#include <algorithm>
#include <cassert>
#include <stdexcept>

struct ihipStream_t;

namespace migraphx {
inline namespace MIGRAPHX_INLINE_NS {
namespace gpu::device {
namespace {

using sim::Tensor;
using sim::Type;
using sim::view;
using sim::kernels::Order;
using Stream = ihipStream_t*;
namespace kernels = sim::kernels;

Tensor ignoring_strides(const argument& buffer) { return view({buffer.get_shape().as_standard(), buffer.data()}); }

// The messages are MIGraphX's own, so that a fault reads as it does on a card.
void require_same_type(const argument& first, const argument& second) {
    if (first.get_shape().type() != second.get_shape().type())
        throw std::runtime_error("Types must be the same");
}

void require_same_rank(const argument& first, const argument& second) {
    if (first.get_shape().ndim() != second.get_shape().ndim())
        throw std::runtime_error("Ranks must be the same");
}

void require_rank_up_to_five(std::size_t rank) {
    if (rank < 1 || rank > 5)
        throw std::runtime_error(sim::text("Tensor dims ", rank, " out of range"));
}

// A launch with no work-items fails an assertion in Debian's build, and is an error in HIP.
Tensor launched_over(const argument& buffer) {
    assert(buffer.get_shape().elements() > 0);
    return view(buffer);
}

// A kernel that computes coordinates divides by multiplying, which Debian's build asserts is exact.
Tensor indexed(const argument& buffer) {
    require_rank_up_to_five(buffer.get_shape().ndim());
    const auto is_divisor_encodable = [](std::size_t length) { return length < (1U << 21); };
    assert(std::ranges::all_of(buffer.get_shape().lens(), is_divisor_encodable));
    return launched_over(buffer);
}

// A kernel that does arithmetic is built for these types only.
Tensor computed_on(const argument& buffer) {
    const Tensor tensor = indexed(buffer);
    for (const Type type :
         {Type::boolean, Type::int8, Type::uint8, Type::int32, Type::float16, Type::bfloat16, Type::float32})
        if (tensor.type == type)
            return tensor;
    throw std::runtime_error("Unsupported data type on GPU: " + buffer.get_shape().type_string());
}

void require_alike(const argument& result, const argument& input) {
    require_same_type(result, input);
    require_same_rank(result, input);
}

Tensor indexed_with_rank(const argument& buffer, std::size_t rank) {
    assert(buffer.get_shape().ndim() == rank);
    return indexed(buffer);
}

argument top_k(const argument& values, const argument& indices, const argument& input, int64_t axis, Order order) {
    require_alike(values, input);
    kernels::top_k(computed_on(input), view(values), view(indices), axis, order);
    return std::vector<argument>{values, indices};
}

} // namespace

void contiguous(Stream, const argument& result, const argument& input) {
    require_same_type(result, input);
    if (result.get_shape() == input.get_shape() && result.get_shape().packed())
        return sim::copy(view(input).flat(), launched_over(result).flat());
    require_same_rank(result, input);
    // The result's size decides how much is read.
    Tensor from = indexed(input);
    from.lens = view(result).lens;
    sim::copy(from, indexed(result));
}

void fill(Stream, const argument& result, unsigned long value) {
    kernels::fill(launched_over(result).flat(), static_cast<double>(value));
}

argument fixed_pad(Stream, const argument& result, const argument& input) {
    require_alike(result, input);
    kernels::pad_with_zeros(view(input), computed_on(result));
    return result;
}

argument reverse(Stream, argument result, argument input, const std::vector<int64_t>& axes) {
    require_alike(result, input);
    require_rank_up_to_five(axes.size());
    kernels::reverse(indexed(input), view(result), axes);
    return result;
}

void argmax(Stream, const argument& result, const argument& input, int64_t axis, bool last_of_equals) {
    kernels::arg_extreme(computed_on(input), ignoring_strides(result), axis, Order::largest, last_of_equals);
}

void argmin(Stream, const argument& result, const argument& input, int64_t axis, bool last_of_equals) {
    kernels::arg_extreme(computed_on(input), ignoring_strides(result), axis, Order::smallest, last_of_equals);
}

argument topk_largest(Stream, const argument& values, const argument& indices, const argument& input, int64_t,
                      int64_t axis) {
    return top_k(values, indices, input, axis, Order::largest);
}

argument topk_smallest(Stream, const argument& values, const argument& indices, const argument& input, int64_t,
                       int64_t axis) {
    return top_k(values, indices, input, axis, Order::smallest);
}

void logsoftmax(Stream, const argument& result, const argument& input, int64_t axis) {
    require_alike(result, input);
    kernels::log_softmax(computed_on(input), view(result), axis);
}

void prefix_scan_sum(Stream, const argument& result, const argument& input, int32_t axis, bool exclusive,
                     bool backwards) {
    require_alike(result, input);
    kernels::prefix_sum(computed_on(input), view(result), axis, exclusive, backwards);
}

argument nonzero(Stream, const argument& result, const argument& input) {
    kernels::nonzero(computed_on(input), view(result));
    return result;
}

void multinomial(Stream, const argument& result, const argument& cumulative, const argument& uniform) {
    require_alike(cumulative, uniform);
    kernels::multinomial(indexed(cumulative), indexed(uniform), indexed(result));
}

void rnn_var_sl_shift_sequence(Stream, const argument& result, const argument& input, const argument& lengths) {
    require_same_type(result, input);
    kernels::shift_sequences_to_end(view(input), view(lengths), indexed_with_rank(result, 3));
}

void rnn_var_sl_shift_output(Stream, const argument& result, const argument& states, const argument& lengths,
                             bool backwards) {
    require_same_type(result, states);
    kernels::shift_states_to_start(view(states), view(lengths), indexed_with_rank(result, 4), backwards);
}

void rnn_var_sl_last_output(Stream, const argument& result, const argument& states, const argument& lengths,
                            bool backwards) {
    require_same_type(result, states);
    kernels::last_states(indexed_with_rank(states, 4), view(lengths), view(result), backwards);
}

} // namespace gpu::device
} // namespace MIGRAPHX_INLINE_NS
} // namespace migraphx
