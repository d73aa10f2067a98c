// The control codes of DPP, by which an instruction reads its operand from another lane.
#pragma once

namespace sim::dpp {

inline constexpr unsigned row_shift_right = 0x110; // plus the distance, 1 to 15
inline constexpr unsigned row_broadcast_15 = 0x142;
inline constexpr unsigned row_broadcast_31 = 0x143;

// The modifiers of one instruction.
struct Step {
    unsigned control, row_mask, bank_mask;
};

} // namespace sim::dpp
