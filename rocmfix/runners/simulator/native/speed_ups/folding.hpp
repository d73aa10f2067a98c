// Fast forms of the host operators that constant folding spends its time in. Only folding.cpp knows MIGraphX.
#pragma once

#include "../maths/tensor.hpp"

#include <string_view>

namespace sim::folding {

// Sums are in float64, as MIGraphX has them. Every axis before the last two is a batch.
void multiply_matrices(const Tensor& left, const Tensor& right, const Tensor& result);

struct Sliding {
    Dims padding, stride, dilation;
    Index groups;
};

// False, with nothing done, where the result could differ from MIGraphX's by more than rounding.
bool convolve(const Tensor& image, const Tensor& weights, const Sliding& sliding, const Tensor& result);

// For float32. False if `operation` is not one of the four of arithmetic.
bool combine(std::string_view operation, const Tensor& left, const Tensor& right, const Tensor& result);

} // namespace sim::folding
