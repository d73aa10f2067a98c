// The instruction set that kernels are built for.
#pragma once

namespace sim {

// Level 3 has FMA and float16 conversions. Nothing higher is used, so that most machines get the same numbers.
inline const char* host_cpu() { return __builtin_cpu_supports("x86-64-v3") ? "x86-64-v3" : "x86-64"; }

} // namespace sim
