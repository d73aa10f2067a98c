#include "tensor.hpp"

#include "element.hpp"
#include "rows.hpp"

#include <algorithm>
#include <cstring>
#include <functional>
#include <numeric>

namespace sim {
namespace {

// Calls body(stored element, its row-major position).
template <class Body> void for_each_element(const Tensor& tensor, const Body& body) {
    visit(tensor.type, [&](auto example) {
        auto* stored = static_cast<decltype(example)*>(tensor.data);
        Index position = 0;
        for_each_row<1>({tensor}, [&](Index length, const auto& starts, const auto& steps) {
            for (Index i = 0; i < length; ++i)
                body(stored[starts[0] + i * steps[0]], position + i);
            position += length;
        });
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
    visit(to.type, [&](auto example) {
        const auto* source = static_cast<const decltype(example)*>(from.data);
        auto* target = static_cast<decltype(example)*>(to.data);
        for_each_row<2>({to, from}, [&](Index length, const auto& starts, const auto& steps) {
            if (steps[0] == 1 && steps[1] == 1)
                std::memmove(target + starts[0], source + starts[1], length * sizeof example);
            else
                for (Index i = 0; i < length; ++i)
                    std::memmove(target + starts[0] + i * steps[0], source + starts[1] + i * steps[1], sizeof example);
        });
    });
}

} // namespace sim
