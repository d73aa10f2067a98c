// MIOpen's pooling. The output's size is the caller's, which is how ceil mode arrives, and a window
// covers only the pixels that lie inside the image.
#include "../common/parallel_for.hpp"
#include "descriptors.hpp"

#include <cfloat>

using namespace sim;

namespace {

struct Pooling : miopenPoolingDescriptor {
    miopenPoolingMode_t mode;
    int spatial_rank;
    Extent window, padding, stride;

    // A maximum starts from the type's lowest finite value and passes over NaNs.
    float reduce(const float* image, const Extent& lens, const Extent& position, float lowest) const {
        Extent begin, end;
        for (int axis = 0; axis < 3; ++axis) {
            const Index start = position[axis] * stride[axis] - padding[axis];
            begin[axis] = std::max<Index>(start, 0);
            end[axis] = std::min(start + window[axis], lens[axis]);
        }
        float maximum = lowest;
        double sum = 0;
        Index count = 0;
        for (Index z = begin[0]; z < end[0]; ++z)
            for (Index y = begin[1]; y < end[1]; ++y)
                for (Index x = begin[2]; x < end[2]; ++x, ++count) {
                    const float value = image[(z * lens[1] + y) * lens[2] + x];
                    maximum = value > maximum ? value : maximum;
                    sum += value;
                }
        return mode == miopenPoolingMax ? maximum : sum / std::max<Index>(count, 1);
    }
};

} // namespace

miopenStatus_t miopenCreatePoolingDescriptor(miopenPoolingDescriptor_t* handle) { return create<Pooling>(handle); }

miopenStatus_t miopenDestroyPoolingDescriptor(miopenPoolingDescriptor_t handle) { return destroy<Pooling>(handle); }

miopenStatus_t miopenSetNdPoolingDescriptor(miopenPoolingDescriptor_t handle, miopenPoolingMode_t mode, int rank,
                                            const int* window, const int* padding, const int* stride) {
    if ((rank != 2 && rank != 3) || (mode != miopenPoolingMax && mode != miopenPoolingAverage))
        gap("MIOpen pooling mode ", mode, " over ", rank, " axes");
    *static_cast<Pooling*>(handle) = {
        {}, mode, rank, extent(window, rank, 1), extent(padding, rank, 0), extent(stride, rank, 1)};
    return miopenStatusSuccess;
}

miopenStatus_t miopenPoolingForward(miopenHandle_t, miopenPoolingDescriptor_t handle, const void* alpha,
                                    miopenTensorDescriptor_t input, const void* x, const void* beta,
                                    miopenTensorDescriptor_t output, void* y, bool save_indices, void*, size_t) {
    require_no_blending(__func__, alpha, beta);
    const Pooling& pooling = *static_cast<Pooling*>(handle);
    const Tensor from = described(input).over(x), to = described(output).over(y);
    if (from.rank() != pooling.spatial_rank + 2 || to.rank() != from.rank())
        return refuse("the tensors' ranks do not match the pooling's");
    if (save_indices || (from.type != Type::float32 && from.type != Type::float16))
        gap("MIOpen pooling with indices, or in a type other than float32 and float16");

    const float lowest = from.type == Type::float16 ? -65504 : -FLT_MAX;
    const Extent lens = spatial_lens(from), positions = spatial_lens(to);
    const Dense<float> images(from);
    std::vector<float> result(to.elements());
    const auto pool_planes = [&](Index begin, Index end) {
        float* next = &result[begin * volume(positions)];
        for (Index plane = begin; plane < end; ++plane)
            for (Index z = 0; z < positions[0]; ++z)
                for (Index row = 0; row < positions[1]; ++row)
                    for (Index column = 0; column < positions[2]; ++column)
                        *next++ = pooling.reduce(images.data() + plane * volume(lens), lens, {z, row, column}, lowest);
    };
    constexpr Index reads_worth_a_thread = 1 << 17;
    const Index reads = std::max<Index>(1, volume(positions) * volume(pooling.window));
    parallel_for(to.lens[0] * to.lens[1], reads_worth_a_thread / reads, pool_planes);
    write(to, result.data());
    return miopenStatusSuccess;
}
