// Reports an access outside a buffer, and aborts as ROCm's runtime does.
#pragma once

#include "../kernel/launch.hpp"

namespace sim {

// From now on a hit on a guard page is explained. Any other crash outside a kernel takes its usual course.
void report_faults();

// Looks for writes that went past a buffer but stopped short of its guard page.
void check_margins(const Launch& launch);

} // namespace sim
