// Runs a block whose work-items wait for each other: one fiber each, on one thread.
#pragma once

#include "launch.hpp"
#include "position.hpp"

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

    // What the lanes of a wave have offered. Bit i of `active` is set if lane i is not idle.
    struct Wave {
        std::uint32_t values[64];
        std::uint64_t active;
    };

    // Offers a value to the wave, and returns this lane's once `change` has been applied to them all.
    // One lane applies it, so any number of exchanges in it cost one wait.
    template <class Change> std::uint32_t with_wave(std::uint32_t value, const void* site, const Change& change) {
        if (wait_for_wave(value, site))
            change(wave);
        return wave.values[lane()];
    }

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
    std::uint64_t offer(std::uint32_t value, const void* site);
    const Offer* offer_of(std::uint32_t item, std::uint64_t offered, const void* site) const;
    bool wait_for_wave(std::uint32_t value, const void* site);

    const Launch& launch;
    std::size_t stack_size;
    Stacks stacks;
    std::vector<WorkItem> items;
    void* thread_stack_pointer = nullptr;
    std::uint64_t round = 1;
    std::uint64_t barriers_opened = 0;
    std::uint32_t unfinished = 0;
    std::uint32_t waiting = 0;
    // The lanes of a wave run one after another, so one copy serves the block.
    Wave wave{};
    std::uint64_t wave_round = 0;
    std::uint32_t wave_start = 0;
};

} // namespace sim
