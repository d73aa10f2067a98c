// Convolution and transposed convolution, as matrix products.
#pragma once

#include "descriptors.hpp"

namespace sim {

struct Convolution {
    ConvolutionDescriptor settings;
    TensorDescriptor input, weights, output;

    // Why MIOpen has no solution for this problem, or null if it has one.
    const char* refusal() const;

    // The output in row-major order, not yet rounded to its type. Number is float or double.
    template <class Number> std::vector<Number> compute(const void* x, const void* w) const;
};

} // namespace sim
