#include "convolution.hpp"

#include "../maths/multiply.hpp"

#include <algorithm>

namespace sim {
namespace {

// How a kernel slides over an image. Its patch matrix has a row for each channel and kernel tap,
// and a column for each position of the kernel.
struct Patches {
    Extent image, kernel, positions;
    Index channels;
    const ConvolutionDescriptor& settings;

    Index rows() const { return channels * volume(kernel); }

    // Small enough for the cache, and wide enough for the BLAS to be efficient.
    Index tile_columns() const { return std::min(volume(positions), std::max<Index>(256, (1 << 16) / rows())); }

    // Pairs the entries in columns [first, first + count) with the pixels that they hold, as
    // body(offset in the tile, offset in the image). Entries that lie in the padding are left out.
    template <class Body> void pair(Index first, Index count, const Body& body) const {
        const Index step = settings.stride[2];
        for (Index column = 0; column < count;) {
            const Index line = (first + column) / positions[2], x = (first + column) % positions[2];
            const Index run = std::min(count - column, positions[2] - x);
            const Extent position{line / positions[1], line % positions[1], x};
            for (Index tap = 0; tap < volume(kernel); ++tap) {
                const Extent pixel = pixel_at(position, tap);
                if (pixel[0] < 0 || pixel[0] >= image[0] || pixel[1] < 0 || pixel[1] >= image[1])
                    continue;
                const Index begin = std::max<Index>(0, (step - 1 - pixel[2]) / step);
                const Index end = std::min(run, (image[2] - pixel[2] + step - 1) / step);
                const Index start = (pixel[0] * image[1] + pixel[1]) * image[2] + pixel[2];
                for (Index channel = 0; channel < channels; ++channel) {
                    const Index entries = (channel * volume(kernel) + tap) * count + column;
                    const Index pixels = channel * volume(image) + start;
                    for (Index i = begin; i < end; ++i)
                        body(entries + i, pixels + i * step);
                }
            }
            column += run;
        }
    }

    Extent pixel_at(const Extent& position, Index tap) const {
        Extent pixel{tap / kernel[2] / kernel[1], tap / kernel[2] % kernel[1], tap % kernel[2]};
        for (int axis = 0; axis < 3; ++axis)
            pixel[axis] =
                position[axis] * settings.stride[axis] - settings.padding[axis] + pixel[axis] * settings.dilation[axis];
        return pixel;
    }
};

// An image is the channels of one group of one batch item, and its features are what the group's
// filters make of it. A transposed convolution takes the same steps backwards.
template <class Number>
void convolve(const Patches& patches, Index images, Index filters, const Number* x, const Number* w, Number* zeros) {
    const Index rows = patches.rows(), columns = volume(patches.positions);
    const Index width = patches.tile_columns(), tiles = (columns + width - 1) / width;
    const bool transposed = patches.settings.mode == miopenTranspose;
    // The tiles of a transposed convolution add to the same pixels, so one thread takes all those of an image.
    const Index task_size = transposed ? tiles : 1;
    share_products(images * tiles / task_size, task_size * width * rows * (filters + 8), [&](Index begin, Index end) {
        std::vector<Number> tile;
        for (Index next = begin * task_size; next < end * task_size; ++next) {
            const Index image = next / tiles, first = next % tiles * width, count = std::min(width, columns - first);
            const Number* weights = w + image % patches.settings.groups * filters * rows;
            const Index pixels = image * patches.channels * volume(patches.image);
            const Index features = image * filters * columns + first;
            tile.assign(rows * count, 0);
            if (transposed) {
                multiply<Number>(rows, count, filters, {weights, rows, true}, {x + features, columns}, tile.data(),
                                 count);
                patches.pair(first, count, [&](Index entry, Index pixel) { zeros[pixels + pixel] += tile[entry]; });
            } else {
                patches.pair(first, count, [&](Index entry, Index pixel) { tile[entry] = x[pixels + pixel]; });
                multiply<Number>(filters, count, rows, {weights, rows}, {tile.data(), count}, zeros + features,
                                 columns);
            }
        }
    });
}

} // namespace

const char* Convolution::refusal() const {
    const bool transposed = settings.mode == miopenTranspose;
    const int rank = settings.spatial_rank + 2;
    if (rank < 4 || input.rank != rank || weights.rank != rank || output.rank != rank)
        return "the tensors' ranks do not match the convolution's";
    const bool quantized = input.type == Type::int8 && !transposed;
    const bool floating = input.type != Type::int8 && input.type != Type::int32;
    if (weights.type != input.type || !(quantized || floating) || output.type != (quantized ? Type::int32 : input.type))
        return "no convolution takes these data types";
    const TensorDescriptor& image = transposed ? output : input;
    const TensorDescriptor& features = transposed ? input : output;
    if (settings.groups < 1 || weights.lens[0] % settings.groups != 0)
        return "the group count does not divide the number of filters";
    if (image.lens[1] != weights.lens[1] * settings.groups || features.lens[1] != weights.lens[0] ||
        input.lens[0] != output.lens[0])
        return "the tensors' channels or batch sizes do not match the filters";
    return nullptr;
}

template <class Number> std::vector<Number> Convolution::compute(const void* x, const void* w) const {
    const bool transposed = settings.mode == miopenTranspose;
    const Tensor from = input.over(x), kernel = weights.over(w), to = output.over(nullptr);
    const Patches patches{.image = spatial_lens(transposed ? to : from),
                          .kernel = spatial_lens(kernel),
                          .positions = spatial_lens(transposed ? from : to),
                          .channels = kernel.lens[1],
                          .settings = settings};
    std::vector<Number> result(to.elements());
    convolve(patches, from.lens[0] * settings.groups, kernel.lens[0] / settings.groups, Dense<Number>(from).data(),
             Dense<Number>(kernel).data(), result.data());
    return result;
}

template std::vector<float> Convolution::compute(const void*, const void*) const;
template std::vector<double> Convolution::compute(const void*, const void*) const;

} // namespace sim
