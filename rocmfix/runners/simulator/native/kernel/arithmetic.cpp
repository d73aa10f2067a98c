// The GPU's own arithmetic instructions, on which AMD's maths library is built.
// The hardware's are approximate, to one unit in the last place; these are as exact as libm.
#include "../common/gap.hpp"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numbers>

namespace {

// The float8 of gfx942 has no infinity and no negative zero, whose code is NaN.
template <int MantissaBits> struct Float8 {
    static constexpr int bias = 1 << (6 - MantissaBits);
    static constexpr std::uint32_t sign = 0x80, nan = 0x80, largest = 0x7f;

    static float decode(std::uint32_t code) {
        code &= 0xff;
        if (code == nan)
            return NAN;
        const int exponent = static_cast<int>((code & largest) >> MantissaBits);
        const std::uint32_t mantissa = code % (1 << MantissaBits) + (exponent > 0 ? 1 << MantissaBits : 0);
        const float size = std::ldexp(static_cast<float>(mantissa), std::max(exponent, 1) - bias - MantissaBits);
        return (code & sign) != 0 ? -size : size;
    }

    static std::uint32_t encode(float value) {
        if (!std::isfinite(value))
            return nan;
        const int exponent = std::max(std::ilogb(value), 1 - bias);
        const float steps = std::nearbyint(std::ldexp(std::fabs(value), MantissaBits - exponent));
        const std::uint32_t code = ((exponent + bias - 1) << MantissaBits) + static_cast<std::uint32_t>(steps);
        if (code > largest)
            return nan;
        return code != 0 && value < 0 ? code | sign : code;
    }

    static std::uint32_t pack(float low, float high, std::uint32_t old, bool upper_half) {
        const std::uint32_t pair = encode(low) | encode(high) << 8;
        return upper_half ? (old & 0xffff) | pair << 16 : (old & 0xffff0000) | pair;
    }
};

constexpr double full_turn = 2 * std::numbers::pi;

} // namespace

extern "C" {

_Float16 amdgcn_rcp_f16(_Float16 x) { return static_cast<_Float16>(1.0F / x); }
float amdgcn_rcp_f32(float x) { return 1 / x; }
double amdgcn_rcp_f64(double x) { return 1 / x; }
_Float16 amdgcn_rsq_f16(_Float16 x) { return static_cast<_Float16>(1 / std::sqrt(static_cast<float>(x))); }
float amdgcn_rsq_f32(float x) { return 1 / std::sqrt(x); }
double amdgcn_rsq_f64(double x) { return 1 / std::sqrt(x); }
float amdgcn_sqrt_f32(float x) { return std::sqrt(x); }
float amdgcn_exp2_f32(float x) { return std::exp2(x); }
float amdgcn_log_f32(float x) { return std::log2(x); }
float amdgcn_sin_f32(float turns) { return static_cast<float>(std::sin(turns * full_turn)); }
float amdgcn_cos_f32(float turns) { return static_cast<float>(std::cos(turns * full_turn)); }

float amdgcn_fmed3_f32(float a, float b, float c) {
    if (std::isnan(a) || std::isnan(b) || std::isnan(c))
        return std::fmin(std::fmin(a, b), c);
    return std::clamp(c, std::min(a, b), std::max(a, b));
}

double amdgcn_trig_preop_f64(double, int) { sim::gap("a kernel takes the sine or cosine of a very large float64"); }

std::uint32_t amdgcn_cvt_pk_fp8_f32(float low, float high, std::uint32_t old, bool upper_half) {
    return Float8<3>::pack(low, high, old, upper_half);
}
std::uint32_t amdgcn_cvt_pk_bf8_f32(float low, float high, std::uint32_t old, bool upper_half) {
    return Float8<2>::pack(low, high, old, upper_half);
}
float amdgcn_v_cvt_f32_fp8(std::uint32_t code) { return Float8<3>::decode(code); }
float amdgcn_v_cvt_f32_bf8(std::uint32_t code) { return Float8<2>::decode(code); }
}
