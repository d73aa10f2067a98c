// MIOpen's handle, and its descriptors of tensors and convolutions.
#include "descriptors.hpp"

#include <algorithm>

using namespace sim;

namespace {

Type element_type(miopenDataType_t type) {
    switch (type) {
    case miopenHalf: return Type::float16;
    case miopenBFloat16: return Type::bfloat16;
    case miopenFloat: return Type::float32;
    case miopenInt8: return Type::int8;
    case miopenInt32: return Type::int32;
    default: gap("MIOpen data type ", type);
    }
}

bool all_at_least(int least, const int* values, int count) {
    return std::all_of(values, values + count, [&](int value) { return value >= least; });
}

} // namespace

miopenStatus_t miopenCreate(miopenHandle_t* handle) { return create<miopenHandle>(handle); }

miopenStatus_t miopenCreateWithStream(miopenHandle_t* handle, miopenAcceleratorQueue_t) {
    return create<miopenHandle>(handle);
}

miopenStatus_t miopenDestroy(miopenHandle_t handle) { return destroy<miopenHandle>(handle); }

miopenStatus_t miopenCreateTensorDescriptor(miopenTensorDescriptor_t* handle) {
    return create<TensorDescriptor>(handle);
}

miopenStatus_t miopenDestroyTensorDescriptor(miopenTensorDescriptor_t handle) {
    return destroy<TensorDescriptor>(handle);
}

miopenStatus_t miopenSetTensorDescriptor(miopenTensorDescriptor_t handle, miopenDataType_t type, int rank,
                                         const int* lens, const int* strides) {
    if (rank > TensorDescriptor::max_rank)
        gap("a MIOpen tensor of rank ", rank);
    if (!all_at_least(1, lens, rank))
        return refuse("a tensor's lengths must be positive");
    auto& tensor = *static_cast<TensorDescriptor*>(handle);
    tensor.type = element_type(type);
    tensor.rank = rank;
    std::copy_n(lens, rank, tensor.lens.begin());
    std::copy_n(strides, rank, tensor.strides.begin());
    return miopenStatusSuccess;
}

miopenStatus_t miopenCreateConvolutionDescriptor(miopenConvolutionDescriptor_t* handle) {
    return create<ConvolutionDescriptor>(handle);
}

miopenStatus_t miopenDestroyConvolutionDescriptor(miopenConvolutionDescriptor_t handle) {
    return destroy<ConvolutionDescriptor>(handle);
}

miopenStatus_t miopenInitConvolutionNdDescriptor(miopenConvolutionDescriptor_t handle, int rank, const int* padding,
                                                 const int* stride, const int* dilation, miopenConvolutionMode_t mode) {
    if (rank != 2 && rank != 3)
        gap("a MIOpen convolution over ", rank, " axes");
    if (!all_at_least(0, padding, rank) || !all_at_least(1, stride, rank) || !all_at_least(1, dilation, rank))
        return refuse("a convolution's padding is negative, or a stride or dilation is below 1");
    auto& convolution = *static_cast<ConvolutionDescriptor*>(handle);
    convolution.spatial_rank = rank;
    convolution.mode = mode;
    convolution.padding = extent(padding, rank, 0);
    convolution.stride = extent(stride, rank, 1);
    convolution.dilation = extent(dilation, rank, 1);
    return miopenStatusSuccess;
}

miopenStatus_t miopenSetConvolutionGroupCount(miopenConvolutionDescriptor_t handle, int groups) {
    static_cast<ConvolutionDescriptor*>(handle)->groups = groups;
    return miopenStatusSuccess;
}
