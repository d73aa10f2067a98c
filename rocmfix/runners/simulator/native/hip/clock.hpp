// The card's clock. It counts work and not time, so that tuning chooses the same on every machine.
#pragma once

#include <cstdint>

namespace sim {

void advance_clock(std::uint64_t work_items);

} // namespace sim
