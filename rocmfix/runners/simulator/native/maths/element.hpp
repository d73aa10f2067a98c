// The C++ type that stores each element type, and the conversions to and from it.
#pragma once

#include "../common/gap.hpp"
#include "tensor.hpp"

#include <cmath>
#include <type_traits>

namespace sim {

// Which bit patterns of a small floating-point type are not finite numbers.
enum class Specials { ieee, all_ones_is_nan, negative_zero_is_nan };

// Decodes by table, which is many times faster than the compiler's software routine.
template <class Bits, int mantissa_bits, int bias, Specials specials> struct SmallFloat {
    Bits bits;

    static constexpr unsigned sign = 1U << (8 * sizeof(Bits) - 1);

    static float decode(unsigned bits) {
        const unsigned magnitude = bits & (sign - 1);
        const unsigned mantissa = magnitude & ((1U << mantissa_bits) - 1);
        const int exponent = static_cast<int>(magnitude >> mantissa_bits);
        float value = exponent == 0 ? std::ldexp(mantissa, 1 - bias - mantissa_bits)
                                    : std::ldexp(mantissa + (1U << mantissa_bits), exponent - bias - mantissa_bits);
        if (specials == Specials::ieee && exponent == (sign - 1) >> mantissa_bits)
            value = mantissa == 0 ? INFINITY : NAN;
        if ((specials == Specials::all_ones_is_nan && magnitude == sign - 1) ||
            (specials == Specials::negative_zero_is_nan && bits == sign))
            value = NAN;
        return (bits & sign) != 0 ? -value : value;
    }

    operator float() const {
        static const std::vector<float> table = [] {
            std::vector<float> values(2 * sign);
            for (unsigned pattern = 0; pattern < values.size(); ++pattern)
                values[pattern] = decode(pattern);
            return values;
        }();
        return table[bits];
    }
};

using Float16 = SmallFloat<std::uint16_t, 10, 15, Specials::ieee>;

// A byte, since unwritten memory holds values that a C++ bool must not.
struct Boolean {
    std::uint8_t byte;
    operator float() const { return byte != 0 ? 1 : 0; }
};

// Calls body with a value of the type that stores `type`.
template <class Body> auto visit(Type type, const Body& body) {
    using Byte = std::uint8_t;
    switch (type) {
    case Type::boolean: return body(Boolean{});
    case Type::int8: return body(std::int8_t{});
    case Type::uint8: return body(std::uint8_t{});
    case Type::int16: return body(std::int16_t{});
    case Type::uint16: return body(std::uint16_t{});
    case Type::int32: return body(std::int32_t{});
    case Type::uint32: return body(std::uint32_t{});
    case Type::int64: return body(std::int64_t{});
    case Type::uint64: return body(std::uint64_t{});
    case Type::float16: return body(Float16{});
    case Type::bfloat16: return body(__bf16{});
    case Type::float32: return body(float{});
    case Type::float64: return body(double{});
    case Type::float8_e4m3fn: return body(SmallFloat<Byte, 3, 7, Specials::all_ones_is_nan>{});
    case Type::float8_e4m3fnuz: return body(SmallFloat<Byte, 3, 8, Specials::negative_zero_is_nan>{});
    case Type::float8_e5m2: return body(SmallFloat<Byte, 2, 15, Specials::ieee>{});
    case Type::float8_e5m2fnuz: return body(SmallFloat<Byte, 2, 16, Specials::negative_zero_is_nan>{});
    }
    gap("unknown element type ", static_cast<int>(type));
}

template <class Stored, class Number> Stored encode(Number value) {
    if constexpr (std::is_same_v<Stored, Boolean>)
        return {value != 0};
    else if constexpr (std::is_same_v<Stored, Float16>)
        return __builtin_bit_cast(Float16, static_cast<_Float16>(value));
    else if constexpr (std::is_integral_v<Stored>)
        return static_cast<Stored>(static_cast<std::int64_t>(value));
    else if constexpr (std::is_class_v<Stored>)
        gap("a library call whose result is an 8-bit floating-point number");
    else
        return static_cast<Stored>(value);
}

} // namespace sim
