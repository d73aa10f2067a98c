// MIOpen's local response normalization across channels.
#include "descriptors.hpp"

#include <algorithm>
#include <cmath>

using namespace sim;

namespace {

struct Normalization : miopenLRNDescriptor {
    Index size;
    float alpha, beta, bias;
};

} // namespace

miopenStatus_t miopenCreateLRNDescriptor(miopenLRNDescriptor_t* handle) { return create<Normalization>(handle); }

miopenStatus_t miopenDestroyLRNDescriptor(miopenLRNDescriptor_t handle) { return destroy<Normalization>(handle); }

miopenStatus_t miopenSetLRNDescriptor(miopenLRNDescriptor_t handle, miopenLRNMode_t mode, unsigned size, double alpha,
                                      double beta, double bias) {
    if (mode != miopenLRNCrossChannel)
        gap("MIOpen's LRN within a channel");
    *static_cast<Normalization*>(handle) = {
        {}, size, static_cast<float>(alpha), static_cast<float>(beta), static_cast<float>(bias)};
    return miopenStatusSuccess;
}

miopenStatus_t miopenLRNForward(miopenHandle_t, miopenLRNDescriptor_t handle, const void* alpha,
                                miopenTensorDescriptor_t input, const void* x, const void* beta,
                                miopenTensorDescriptor_t output, void* y, bool save_scales, void*) {
    require_no_blending(__func__, alpha, beta);
    const Normalization& lrn = *static_cast<Normalization*>(handle);
    const Tensor from = described(input).over(x), to = described(output).over(y);
    // MIOpen does not say what it does with anything else.
    if (save_scales || from.rank() != 4 || (from.type != Type::float32 && from.type != Type::float16))
        gap("MIOpen's LRN on anything but a 4-D tensor of float32 or float16");
    if (lrn.size < 1 || lrn.bias == 0)
        return refuse("LRN needs a positive size and a bias other than zero");

    const Index channels = from.lens[1], before = (lrn.size - 1) / 2;
    const std::vector<float> values = read<float>(from.with_axis_last(1));
    std::vector<float> result(values.size());
    for (Index pixel = 0; pixel < from.elements(); pixel += channels)
        for (Index channel = 0; channel < channels; ++channel) {
            const Index end = std::min(channel - before + lrn.size, channels);
            float squares = 0;
            for (Index other = std::max<Index>(channel - before, 0); other < end; ++other)
                squares += values[pixel + other] * values[pixel + other];
            result[pixel + channel] =
                values[pixel + channel] * std::pow(lrn.bias + lrn.alpha / lrn.size * squares, -lrn.beta);
        }
    write(to.with_axis_last(1), result.data());
    return miopenStatusSuccess;
}
