#include "tensor.hpp"

#include "element.hpp"

#include <algorithm>
#include <cstring>
#include <functional>
#include <numeric>

namespace sim {
namespace {

// Where each run along the last axis starts, in row-major order.
Dims row_offsets(const Tensor& tensor) {
    Dims offsets{0};
    for (Index axis = 0; axis + 1 < tensor.rank(); ++axis) {
        Dims inner;
        inner.reserve(offsets.size() * tensor.lens[axis]);
        for (const Index offset : offsets)
            for (Index i = 0; i < tensor.lens[axis]; ++i)
                inner.push_back(offset + i * tensor.strides[axis]);
        offsets = std::move(inner);
    }
    return offsets;
}

// Calls body(stored element, its row-major position).
template <class Body> void for_each_element(const Tensor& whole, const Body& body) {
    const Tensor tensor = whole.row_major() ? whole.flat() : whole;
    const Index length = tensor.lens.back(), stride = tensor.strides.back();
    const Dims rows = row_offsets(tensor);
    visit(tensor.type, [&](auto example) {
        auto* stored = static_cast<decltype(example)*>(tensor.data);
        for (std::size_t row = 0; row < rows.size(); ++row)
            for (Index i = 0; i < length; ++i)
                body(stored[rows[row] + i * stride], row * length + i);
    });
}

} // namespace

Index size_of(Type type) {
    return visit(type, [](auto example) -> Index { return sizeof example; });
}

double round_to(Type type, double value) {
    return visit(type, [&](auto example) -> double { return encode<decltype(example)>(value); });
}

Index Tensor::elements() const { return std::accumulate(lens.begin(), lens.end(), Index{1}, std::multiplies<>{}); }

bool Tensor::row_major() const {
    Index expected = 1;
    for (Index axis = rank() - 1; axis >= 0; --axis) {
        if (lens[axis] != 1 && strides[axis] != expected)
            return false;
        expected *= lens[axis];
    }
    return true;
}

Tensor Tensor::with_axis_last(Index axis) const {
    Tensor moved = *this;
    for (Dims* dims : {&moved.lens, &moved.strides})
        std::rotate(dims->begin() + axis, dims->begin() + axis + 1, dims->end());
    return moved;
}

template <class Number> std::vector<Number> read(const Tensor& tensor) {
    std::vector<Number> values(tensor.elements());
    for_each_element(tensor, [&](auto stored, Index i) { values[i] = static_cast<Number>(stored); });
    return values;
}

template <class Number> void write(const Tensor& tensor, const Number* values) {
    for_each_element(tensor, [&]<class Stored>(Stored& stored, Index i) { stored = encode<Stored>(values[i]); });
}

template std::vector<float> read(const Tensor&);
template std::vector<double> read(const Tensor&);
template void write(const Tensor&, const float*);
template void write(const Tensor&, const double*);

void copy(const Tensor& from, const Tensor& to) {
    const Index size = size_of(to.type);
    if (from.row_major() && to.row_major()) {
        std::memmove(to.data, from.data, to.elements() * size);
        return;
    }
    const Dims sources = row_offsets(from), targets = row_offsets(to);
    const Index source_step = from.strides.back() * size, target_step = to.strides.back() * size;
    for (std::size_t row = 0; row < targets.size(); ++row) {
        const char* source = from.at(sources[row]);
        char* target = to.at(targets[row]);
        for (Index i = 0; i < to.lens.back(); ++i)
            std::memmove(target + i * target_step, source + i * source_step, size);
    }
}

} // namespace sim
