// Where in a launch the calling thread is.
#pragma once

#include "launch.hpp"

namespace sim {

// The start of the hidden kernel arguments of code object version 5 and later.
struct ImplicitArguments {
    std::uint32_t full_blocks[3];
    std::uint16_t block_size[3];
    std::uint16_t partial_block_size[3];
    std::uint8_t reserved[16] = {};
    std::uint64_t global_offset[3] = {};
    std::uint16_t dimensions = 1;
    std::uint8_t unused[190] = {};
};
static_assert(sizeof(ImplicitArguments) == 256);

class Fibers;

struct Position {
    const Launch* launch;
    const ImplicitArguments* implicit_arguments;
    Fibers* fibers; // only while a kernel that cooperates runs
    std::uint32_t block;
    std::uint32_t work_item;
};

// Every work-item reads this, so it uses the fastest kind of thread-local storage.
[[gnu::tls_model("initial-exec"), gnu::visibility("hidden")]] inline constinit thread_local Position position{};

inline std::uint32_t lane() { return position.work_item & (position.launch->wave_size - 1); }

} // namespace sim
