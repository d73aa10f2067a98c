// Runs a kernel's work-items on the host's cores.
#pragma once

#include "../common/kernel_abi.hpp"

namespace sim {

struct Launch {
    const char* name;
    const KernelDescriptor* kernel;
    void* const* arguments;
    std::uint32_t global_size; // the last block is partial when local_size does not divide this
    std::uint32_t local_size;
    std::uint32_t wave_size;
};

void run(const Launch& launch);

// What the calling thread is running, if anything. Safe in a signal handler.
const Launch* current_launch();

} // namespace sim
