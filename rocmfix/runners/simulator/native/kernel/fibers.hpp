// Runs a block whose work-items wait for each other: one fiber each, on one thread.
#pragma once

#include "launch.hpp"

#include <cstddef>
#include <optional>
#include <vector>

namespace sim {

// The block advances in rounds. In each, every work-item runs up to its next barrier or exchange,
// which is as near to a GPU's lockstep as its kernels can tell.
class Fibers {
  public:
    explicit Fibers(const Launch& launch);
    Fibers(const Fibers&) = delete;
    Fibers& operator=(const Fibers&) = delete;
    ~Fibers();

    void run_block(std::uint32_t size);

    // Returns when every work-item that has not finished has come to a barrier.
    void barrier();

    // Offers a value to the wave and returns what the source lane offered, or nothing if that lane is idle.
    // `site` is the instruction's address in the kernel.
    std::optional<std::uint32_t> exchange(std::uint32_t value, std::uint32_t source_lane, const void* site);

    struct Stacks {
        char* memory;
        std::size_t size;
    };

  private:
    struct Offer {
        std::uint64_t round;
        const void* site;
        std::uint32_t value;
    };
    struct WorkItem {
        void* stack_pointer;
        std::uint64_t barriers_reached;
        Offer offers[2]; // this round's must not overwrite the last one's, which others have yet to read
    };

    [[noreturn]] static void start();
    void yield();

    const Launch& launch;
    std::size_t stack_size;
    Stacks stacks;
    std::vector<WorkItem> items;
    void* thread_stack_pointer = nullptr;
    std::uint64_t round = 1;
    std::uint64_t barriers_opened = 0;
    std::uint32_t unfinished = 0;
    std::uint32_t waiting = 0;
};

} // namespace sim
