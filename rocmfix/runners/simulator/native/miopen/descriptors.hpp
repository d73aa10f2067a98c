// What MIOpen's opaque handles point to.
#pragma once

#include "../common/gap.hpp"
#include "../maths/tensor.hpp"

#include <miopen/miopen.h>

#include <array>

namespace sim {

// Depth, height and width. A 2-D problem has a depth of one.
using Extent = std::array<Index, 3>;

// The descriptors are plain data, so that a solution can be saved as its bytes.
struct TensorDescriptor : miopenTensorDescriptor {
    static constexpr int max_rank = 8;

    Type type = Type::float32;
    int rank = 0;
    std::array<int, max_rank> lens{}, strides{};

    Tensor over(const void* data) const {
        return {type, Dims(lens.begin(), lens.begin() + rank), Dims(strides.begin(), strides.begin() + rank),
                const_cast<void*>(data)};
    }
};

struct ConvolutionDescriptor : miopenConvolutionDescriptor {
    int spatial_rank = 0;
    miopenConvolutionMode_t mode = miopenConvolution;
    Index groups = 1;
    Extent padding{}, stride{}, dilation{};
};

inline const TensorDescriptor& described(miopenTensorDescriptor_t handle) {
    return *static_cast<TensorDescriptor*>(handle);
}

inline const ConvolutionDescriptor& described(miopenConvolutionDescriptor_t handle) {
    return *static_cast<ConvolutionDescriptor*>(handle);
}

// Two or three values, with `missing` for the depth of a 2-D problem.
template <class Value> Extent extent(const Value* values, Index count, Index missing) {
    return {count == 3 ? values[0] : missing, values[count - 2], values[count - 1]};
}

inline Extent spatial_lens(const Tensor& tensor) { return extent(&tensor.lens[2], tensor.rank() - 2, 1); }

inline Index volume(const Extent& lens) { return lens[0] * lens[1] * lens[2]; }

template <class Object, class Handle> miopenStatus_t create(Handle* handle) {
    *handle = new Object{};
    return miopenStatusSuccess;
}

template <class Object, class Handle> miopenStatus_t destroy(Handle handle) {
    delete static_cast<Object*>(handle);
    return miopenStatusSuccess;
}

// MIOpen logs why it refuses a call. MIGraphX drops the status, or reports it with no cause.
inline miopenStatus_t refuse(const char* cause) {
    print_line("MIOpen Error: ", cause);
    return miopenStatusBadParm;
}

inline void require_no_blending(const char* call, const void* alpha, const void* beta) {
    if (*static_cast<const float*>(alpha) != 1 || *static_cast<const float*>(beta) != 0)
        gap(call, " with an alpha other than 1 or a beta other than 0");
}

} // namespace sim
