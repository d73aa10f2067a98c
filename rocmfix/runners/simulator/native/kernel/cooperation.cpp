// Barriers, and the instructions that move values between the lanes of a wave.
#include "../common/gap.hpp"
#include "dpp.hpp"
#include "fibers.hpp"
#include "position.hpp"

#include <algorithm>
#include <cstring>

namespace {

using sim::lane;
using sim::position;
using std::int32_t;
using std::uint32_t;

constexpr uint32_t row_size = 16, bank_size = 4;

std::optional<uint32_t> dpp_source(uint32_t control) {
    const uint32_t own = lane(), in_row = own % row_size;
    if (const uint32_t distance = control - sim::dpp::row_shift_right; distance < row_size)
        return in_row >= distance ? std::optional(own - distance) : std::nullopt;
    if (control == sim::dpp::row_broadcast_15)
        return own >= row_size ? std::optional(own - in_row - 1) : std::nullopt;
    if (control == sim::dpp::row_broadcast_31)
        return own >= 2 * row_size ? std::optional(2 * row_size - 1) : std::nullopt;
    sim::gap("kernel ", position.launch->name, " uses the unknown DPP control ", control);
}

// The operand, or nothing when this lane's result is not to be written.
std::optional<uint32_t> dpp_read(uint32_t value, uint32_t control, uint32_t row_mask, uint32_t bank_mask,
                                 bool missing_is_zero, const void* site) {
    const auto source = dpp_source(control);
    const auto operand = position.fibers->exchange(value, source.value_or(0), site);
    if ((row_mask >> (lane() / row_size) & bank_mask >> (lane() % row_size / bank_size) & 1) == 0)
        return std::nullopt;
    if (source && operand)
        return operand;
    return missing_is_zero ? std::optional<uint32_t>(0) : std::nullopt;
}

template <class T, class Combine>
T dpp_combine(T own, uint32_t control, uint32_t row_mask, uint32_t bank_mask, const void* site, Combine combine) {
    uint32_t bits = 0;
    std::memcpy(&bits, &own, sizeof own);
    const auto operand = dpp_read(bits, control, row_mask, bank_mask, false, site);
    if (!operand)
        return own;
    T other;
    std::memcpy(&other, &*operand, sizeof other);
    return combine(other, own);
}

} // namespace

#define CALL_SITE __builtin_return_address(0)

#define DPP_INSTRUCTION(mnemonic, Type, expression)                                                                    \
    Type amdgcn_##mnemonic##_dpp(Type value, uint32_t control, uint32_t row_mask, uint32_t bank_mask) {                \
        return dpp_combine(value, control, row_mask, bank_mask, CALL_SITE,                                             \
                           [](Type a, Type b) -> Type { return expression; });                                         \
    }

extern "C" {

void amdgcn_s_barrier() { position.fibers->barrier(); }

// gfx12 splits a barrier in two.
void amdgcn_s_barrier_signal(int32_t) {}
void amdgcn_s_barrier_wait(std::int16_t) { position.fibers->barrier(); }

uint32_t amdgcn_ds_bpermute(uint32_t byte_address, uint32_t value) {
    return position.fibers->exchange(value, byte_address / 4 % position.launch->wave_size, CALL_SITE).value_or(0);
}

uint32_t amdgcn_ds_swizzle(uint32_t value, uint32_t pattern) {
    if (pattern >= 0x8000)
        sim::gap("kernel ", position.launch->name, " uses the unknown swizzle ", pattern);
    // Three masks of five bits pick a lane in the same group of 32.
    const uint32_t in_group = (((lane() & pattern) | pattern >> 5) ^ pattern >> 10) % 32;
    return position.fibers->exchange(value, lane() / 32 * 32 + in_group, CALL_SITE).value_or(0);
}

uint32_t amdgcn_update_dpp_i32(uint32_t old, uint32_t value, uint32_t control, uint32_t row_mask, uint32_t bank_mask,
                               bool missing_is_zero) {
    return dpp_read(value, control, row_mask, bank_mask, missing_is_zero, CALL_SITE).value_or(old);
}

uint32_t amdgcn_mov_dpp_i32(uint32_t value, uint32_t control, uint32_t row_mask, uint32_t bank_mask,
                            bool missing_is_zero) {
    return dpp_read(value, control, row_mask, bank_mask, missing_is_zero, CALL_SITE).value_or(value);
}

DPP_INSTRUCTION(v_add_f32, float, a + b)
DPP_INSTRUCTION(v_mul_f32, float, a* b)
DPP_INSTRUCTION(v_max_f32, float, __builtin_fmaxf(a, b))
DPP_INSTRUCTION(v_min_f32, float, __builtin_fminf(a, b))
DPP_INSTRUCTION(v_add_f16, _Float16, a + b)
DPP_INSTRUCTION(v_mul_f16, _Float16, a* b)
DPP_INSTRUCTION(v_max_f16, _Float16, __builtin_fmaxf(a, b))
DPP_INSTRUCTION(v_min_f16, _Float16, __builtin_fminf(a, b))
DPP_INSTRUCTION(v_add_u32, uint32_t, a + b)
DPP_INSTRUCTION(v_max_u32, uint32_t, std::max(a, b))
DPP_INSTRUCTION(v_min_u32, uint32_t, std::min(a, b))
DPP_INSTRUCTION(v_max_i32, int32_t, std::max(a, b))
DPP_INSTRUCTION(v_min_i32, int32_t, std::min(a, b))
}
