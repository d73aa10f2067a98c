// MIGraphX's buffers as tensors.
#pragma once

#include "../common/gap.hpp"
#include "../maths/tensor.hpp"

#include <migraphx/argument.hpp>

namespace sim {

inline Type element_type(const migraphx::shape& layout) {
    using migraphx::shape;
    switch (layout.type()) {
    case shape::bool_type: return Type::boolean;
    case shape::int8_type: return Type::int8;
    case shape::uint8_type: return Type::uint8;
    case shape::int16_type: return Type::int16;
    case shape::uint16_type: return Type::uint16;
    case shape::int32_type: return Type::int32;
    case shape::uint32_type: return Type::uint32;
    case shape::int64_type: return Type::int64;
    case shape::uint64_type: return Type::uint64;
    case shape::half_type: return Type::float16;
    case shape::bf16_type: return Type::bfloat16;
    case shape::float_type: return Type::float32;
    case shape::double_type: return Type::float64;
    case shape::fp8e4m3fn_type: return Type::float8_e4m3fn;
    case shape::fp8e4m3fnuz_type: return Type::float8_e4m3fnuz;
    case shape::fp8e5m2_type: return Type::float8_e5m2;
    case shape::fp8e5m2fnuz_type: return Type::float8_e5m2fnuz;
    default: gap("a precompiled kernel on type ", layout.type_string());
    }
}

inline Tensor view(const migraphx::argument& buffer) {
    const migraphx::shape& layout = buffer.get_shape();
    return {element_type(layout), Dims(layout.lens().begin(), layout.lens().end()),
            Dims(layout.strides().begin(), layout.strides().end()), buffer.data()};
}

} // namespace sim
