// What MIGraphX's precompiled kernels compute on a card, where that differs from ONNX too.
#pragma once

#include "../maths/tensor.hpp"

namespace sim::kernels {

// along_axis.cpp
enum class Order { largest, smallest };
void arg_extreme(const Tensor& input, const Tensor& result, Index axis, Order order, bool last_of_equals);
void top_k(const Tensor& input, const Tensor& values, const Tensor& indices, Index axis, Order order);
void log_softmax(const Tensor& input, const Tensor& result, Index axis);
void prefix_sum(const Tensor& input, const Tensor& result, Index axis, bool exclusive, bool backwards);

// copying.cpp
void fill(const Tensor& result, double value);
void pad_with_zeros(const Tensor& input, const Tensor& result);
void reverse(const Tensor& input, const Tensor& result, const Dims& axes);

// searching.cpp
void nonzero(const Tensor& input, const Tensor& result);
void multinomial(const Tensor& cumulative, const Tensor& uniform, const Tensor& result);

// sequences.cpp: a recurrent layer whose batch items have different lengths.
void shift_sequences_to_end(const Tensor& input, const Tensor& lengths, const Tensor& result);
void shift_states_to_start(const Tensor& states, const Tensor& lengths, const Tensor& result, bool backwards);
void last_states(const Tensor& states, const Tensor& lengths, const Tensor& result, bool backwards);

} // namespace sim::kernels
