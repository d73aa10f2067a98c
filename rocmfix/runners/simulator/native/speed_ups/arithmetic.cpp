#include "../maths/multiply.hpp"
#include "../maths/rows.hpp"
#include "../miopen/convolution.hpp"
#include "folding.hpp"

#include <algorithm>
#include <cmath>
#include <functional>

namespace sim::folding {
namespace {

// A convolution along one axis gets a second.
TensorDescriptor descriptor_of(Tensor tensor) {
    if (tensor.rank() == 3) {
        tensor.lens.insert(tensor.lens.begin() + 2, 1);
        tensor.strides.insert(tensor.strides.begin() + 2, 0);
    }
    TensorDescriptor descriptor{.type = tensor.type, .rank = static_cast<int>(tensor.rank())};
    std::ranges::copy(tensor.lens, descriptor.lens.begin());
    std::ranges::copy(tensor.strides, descriptor.strides.begin());
    return descriptor;
}

Extent extent_of(const Dims& values, Index axes, Index missing) {
    Extent all{missing, missing, missing};
    std::copy_n(values.begin(), axes, all.end() - axes);
    return all;
}

// Infinite if a value is not a number.
double largest_magnitude(Tensor tensor) {
    for (Index axis = 0; axis < tensor.rank(); ++axis)
        if (tensor.strides[axis] == 0)
            tensor.lens[axis] = 1;
    double largest = 0;
    for (const double value : read<double>(tensor))
        largest = std::isnan(value) ? INFINITY : std::max(largest, std::abs(value));
    return largest;
}

template <class Operation>
void combine_with(Operation operation, const Tensor& left, const Tensor& right, const Tensor& result) {
    const auto *first = static_cast<const float*>(left.data), *second = static_cast<const float*>(right.data);
    auto* combined = static_cast<float*>(result.data);
    for_each_row<3>({left, right, result}, [&](Index length, const auto& starts, const auto& steps) {
        for (Index i = 0; i < length; ++i)
            combined[starts[2] + i * steps[2]] =
                operation(first[starts[0] + i * steps[0]], second[starts[1] + i * steps[1]]);
    });
}

} // namespace

void multiply_matrices(const Tensor& left, const Tensor& right, const Tensor& result) {
    const Index rows = result.lens.end()[-2], columns = result.lens.back(), depth = left.lens.back();
    const Index batches = result.elements() / (rows * columns);
    const auto matrix = [](const Tensor& whole, Index batch) {
        Index offset = 0;
        for (Index axis = whole.rank() - 3; axis >= 0; batch /= whole.lens[axis--])
            offset += batch % whole.lens[axis] * whole.strides[axis];
        return Tensor{whole.type, Dims(whole.lens.end() - 2, whole.lens.end()),
                      Dims(whole.strides.end() - 2, whole.strides.end()), whole.at(offset)};
    };
    std::vector<double> product(rows * columns);
    for (Index batch = 0; batch < batches; ++batch) {
        const Dense<double> a(matrix(left, batch)), b(matrix(right, batch));
        multiply<double>(rows, columns, depth, {a.data(), depth}, {b.data(), columns}, product.data(), columns);
        write(matrix(result, batch), product.data());
    }
}

bool convolve(const Tensor& image, const Tensor& weights, const Sliding& sliding, const Tensor& result) {
    const Index axes = image.rank() - 2;
    // MIGraphX rounds each product to the tensors' type, where it may overflow. And it never multiplies the padding.
    if (axes > 3 || !std::isfinite(round_to(image.type, largest_magnitude(image) * largest_magnitude(weights))))
        return false;
    const Convolution convolution{{.spatial_rank = static_cast<int>(std::max<Index>(axes, 2)),
                                   .groups = sliding.groups,
                                   .padding = extent_of(sliding.padding, axes, 0),
                                   .stride = extent_of(sliding.stride, axes, 1),
                                   .dilation = extent_of(sliding.dilation, axes, 1)},
                                  descriptor_of(image),
                                  descriptor_of(weights),
                                  descriptor_of(result)};
    if (convolution.refusal() != nullptr)
        return false;
    write(result, convolution.compute<double>(image.data, weights.data).data());
    return true;
}

bool combine(std::string_view operation, const Tensor& left, const Tensor& right, const Tensor& result) {
    if (operation == "add")
        combine_with(std::plus{}, left, right, result);
    else if (operation == "sub")
        combine_with(std::minus{}, left, right, result);
    else if (operation == "mul")
        combine_with(std::multiplies{}, left, right, result);
    else if (operation == "div")
        combine_with(std::divides{}, left, right, result);
    else
        return false;
    return true;
}

} // namespace sim::folding
