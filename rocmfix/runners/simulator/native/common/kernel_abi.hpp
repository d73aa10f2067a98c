// What the kernel compiler puts in a host object, and the HIP runtime reads back.
#pragma once

#include <cstdint>

namespace sim {

// Exported under the kernel's name plus `descriptor_suffix`.
struct KernelDescriptor {
    void (*run_work_item)(void* const* arguments);
    void (*start_block)();
    std::uint32_t argument_count;
    std::uint32_t private_bytes;
    std::uint32_t cooperates; // it has a barrier or an exchange between lanes
    std::uint32_t has_atomics;
};

inline constexpr char descriptor_suffix[] = ".kd";

// Every bit set is NaN in float64, float32, float16, bfloat16 and OCP's float8, and -1 in an integer.
inline constexpr unsigned char unwritten_byte = 0xff;

// A code object is this header and then an x86-64 shared object.
struct CodeObjectHeader {
    char magic[16] = "rocmfix-sim-1";
    char architecture[64] = {};
    std::uint64_t size = 0;
    std::uint64_t checksum = 0;
};

} // namespace sim
