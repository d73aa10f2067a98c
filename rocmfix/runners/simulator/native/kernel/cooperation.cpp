// Barriers, and the instructions that move values between the lanes of a wave.
#include "../common/gap.hpp"
#include "dpp.hpp"
#include "fibers.hpp"
#include "position.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <span>

namespace {

using sim::lane;
using sim::position;
using sim::dpp::Step;
using std::int32_t;
using std::uint32_t;

constexpr uint32_t row_size = 16, bank_size = 4;

// The lane that each lane reads under one control. It is always a lower one.
struct Sources {
    std::array<std::uint8_t, 64> of_lane{};
    std::uint64_t readers = 0; // a bit for each lane that has a source

    constexpr void add(uint32_t own, uint32_t source) {
        of_lane[own] = source;
        readers |= std::uint64_t{1} << own;
    }
};

constexpr auto row_shifts = [] {
    std::array<Sources, row_size> shifts;
    for (uint32_t distance = 0; distance < row_size; ++distance)
        for (uint32_t own = 0; own < 64; ++own)
            if (own % row_size >= distance)
                shifts[distance].add(own, own - distance);
    return shifts;
}();

constexpr auto row_broadcasts = [] {
    std::array<Sources, 2> broadcasts;
    for (uint32_t own = row_size; own < 64; ++own)
        broadcasts[0].add(own, own - own % row_size - 1);
    for (uint32_t own = 2 * row_size; own < 64; ++own)
        broadcasts[1].add(own, 2 * row_size - 1);
    return broadcasts;
}();

const Sources& sources_of(uint32_t control) {
    if (const uint32_t distance = control - sim::dpp::row_shift_right; distance < row_size)
        return row_shifts[distance];
    if (control == sim::dpp::row_broadcast_15 || control == sim::dpp::row_broadcast_31)
        return row_broadcasts[control - sim::dpp::row_broadcast_15];
    sim::gap("kernel ", position.launch->name, " uses the unknown DPP control ", control);
}

// A bit for each lane whose row and bank are both enabled.
std::uint64_t written_lanes(const Step& step) {
    std::uint64_t in_row = 0, rows = 0;
    for (uint32_t i = 0; i < 4; ++i) {
        in_row |= (step.bank_mask >> i & 1) * 0xfULL << i * bank_size;
        rows |= (step.row_mask >> i & 1ULL) << i * row_size;
    }
    return in_row * rows;
}

bool has_lane(std::uint64_t lanes, uint32_t one) { return (lanes >> one & 1) != 0; }

// The operand, or nothing when this lane's result is not to be written.
std::optional<uint32_t> dpp_read(uint32_t value, const Step& step, bool missing_is_zero, const void* site) {
    const Sources& sources = sources_of(step.control);
    const uint32_t own = lane();
    const auto operand = position.fibers->exchange(value, sources.of_lane[own], site);
    if ((step.row_mask >> (own / row_size) & step.bank_mask >> (own % row_size / bank_size) & 1) == 0)
        return std::nullopt;
    if (has_lane(sources.readers, own) && operand)
        return operand;
    return missing_is_zero ? std::optional<uint32_t>(0) : std::nullopt;
}

template <class T> uint32_t to_bits(T value) {
    uint32_t bits = 0;
    std::memcpy(&bits, &value, sizeof value);
    return bits;
}

template <class T> T from_bits(uint32_t bits) {
    T value;
    std::memcpy(&value, &bits, sizeof value);
    return value;
}

// A chain of one instruction, each step of which combines a lane's value with another lane's.
template <class T, class Combine> T dpp_chain(T value, std::span<const Step> steps, const void* site, Combine combine) {
    return from_bits<T>(position.fibers->with_wave(to_bits(value), site, [&](sim::Fibers::Wave& wave) {
        for (const Step step : steps) {
            const Sources& sources = sources_of(step.control);
            // From the top, so that each lane reads a value that this step has not changed yet.
            for (std::uint64_t left = wave.active & sources.readers & written_lanes(step); left != 0;) {
                const uint32_t own = std::bit_width(left) - 1, source = sources.of_lane[own];
                left ^= std::uint64_t{1} << own;
                if (has_lane(wave.active, source))
                    wave.values[own] =
                        to_bits(combine(from_bits<T>(wave.values[source]), from_bits<T>(wave.values[own])));
            }
        }
    }));
}

} // namespace

#define CALL_SITE __builtin_return_address(0)

#define DPP_INSTRUCTION(mnemonic, Type, expression)                                                                    \
    Type amdgcn_##mnemonic##_dpp(Type value, const Step* steps, uint32_t count) {                                      \
        return dpp_chain(value, {steps, count}, CALL_SITE, [](Type a, Type b) -> Type { return expression; });         \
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
    return dpp_read(value, {control, row_mask, bank_mask}, missing_is_zero, CALL_SITE).value_or(old);
}

uint32_t amdgcn_mov_dpp_i32(uint32_t value, uint32_t control, uint32_t row_mask, uint32_t bank_mask,
                            bool missing_is_zero) {
    return dpp_read(value, {control, row_mask, bank_mask}, missing_is_zero, CALL_SITE).value_or(value);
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
