// A strided view of device memory, and the ways to read and write one in any element type.
#pragma once

#include <cstdint>
#include <vector>

namespace sim {

enum class Type {
    boolean,
    int8,
    uint8,
    int16,
    uint16,
    int32,
    uint32,
    int64,
    uint64,
    float16,
    bfloat16,
    float32,
    float64,
    float8_e4m3fn,
    float8_e4m3fnuz,
    float8_e5m2,
    float8_e5m2fnuz,
};

using Index = std::int64_t;
using Dims = std::vector<Index>;

Index size_of(Type type);

// The nearest value of a floating-point type. An integer type wraps around.
double round_to(Type type, double value);

struct Tensor {
    Type type;
    Dims lens;
    Dims strides; // in elements; may be zero or negative
    void* data;

    Index rank() const { return static_cast<Index>(lens.size()); }
    Index elements() const;
    bool row_major() const;
    char* at(Index offset) const { return static_cast<char*>(data) + offset * size_of(type); }
    // The same memory, taken as a row-major array whatever the strides say.
    Tensor flat() const { return {type, {elements()}, {1}, data}; }
    Tensor with_axis_last(Index axis) const;
};

// These take the elements in row-major order. Number is float or double.
template <class Number> std::vector<Number> read(const Tensor& tensor);
template <class Number> void write(const Tensor& tensor, const Number* values);

// Both tensors have the same type and lens.
void copy(const Tensor& from, const Tensor& to);

// A tensor's elements in row-major order, copied only if they are not stored that way.
template <class Number> class Dense {
  public:
    explicit Dense(const Tensor& tensor) {
        const Type wanted = sizeof(Number) == sizeof(float) ? Type::float32 : Type::float64;
        if (tensor.type == wanted && tensor.row_major())
            stored = static_cast<const Number*>(tensor.data);
        else
            converted = read<Number>(tensor);
    }

    const Number* data() const { return stored != nullptr ? stored : converted.data(); }

  private:
    const Number* stored = nullptr;
    std::vector<Number> converted;
};

} // namespace sim
