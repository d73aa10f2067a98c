#include "fibers.hpp"

#include "../common/gap.hpp"
#include "position.hpp"

#include <limits>
#include <mutex>
#include <sys/mman.h>

namespace sim {
namespace {

constexpr std::size_t saved_registers = 6;
constexpr std::uint64_t finished = std::numeric_limits<std::uint64_t>::max();

// swapcontext would make a system call each time, and be fifty times as slow.
[[gnu::naked, gnu::noinline]] void switch_stack(void** /*save*/, void* /*resume*/) {
    asm("push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15\n"
        "mov %rsp, (%rdi); mov %rsi, %rsp\n"
        "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp\n"
        "ret");
}

std::size_t stack_size_for(const KernelDescriptor& kernel) {
    // Room for spills, the maths library and a signal. An odd number of cache lines spreads the stacks over the cache.
    constexpr std::size_t room = 48 * 1024, cache_line = 64;
    return (((kernel.private_bytes + room) / cache_line) | 7) * cache_line;
}

// Stacks are kept, since a page fault for each would cost more than most kernels do.
std::mutex spare_mutex;
std::vector<Fibers::Stacks> spare_stacks;

Fibers::Stacks take_stacks(std::size_t size) {
    if (const std::lock_guard lock(spare_mutex); !spare_stacks.empty()) {
        const Fibers::Stacks spare = spare_stacks.back();
        spare_stacks.pop_back();
        if (spare.size >= size)
            return spare;
        munmap(spare.memory, spare.size);
    }
    void* memory = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (memory == MAP_FAILED)
        gap("this machine has no memory left for the stacks of a block");
    madvise(memory, size, MADV_NOHUGEPAGE);
    return {static_cast<char*>(memory), size};
}

} // namespace

Fibers::Fibers(const Launch& launch)
    : launch(launch), stack_size(stack_size_for(*launch.kernel)), stacks(take_stacks(stack_size * launch.local_size)) {}

Fibers::~Fibers() {
    const std::lock_guard lock(spare_mutex);
    spare_stacks.push_back(stacks);
}

void Fibers::run_block(std::uint32_t size) {
    items.assign(size, {});
    for (std::size_t i = 0; i < size; ++i) {
        // As if `start` had been called, and had then called switch_stack.
        void** top = reinterpret_cast<void**>(stacks.memory + (i + 1) * stack_size);
        top[-1] = nullptr;
        top[-2] = reinterpret_cast<void*>(&start);
        items[i].stack_pointer = top - 2 - saved_registers;
    }
    unfinished = size;
    barriers_opened = 0;
    position.work_item = 0;
    switch_stack(&thread_stack_pointer, items[0].stack_pointer);
}

void Fibers::start() {
    Fibers& self = *position.fibers;
    self.launch.kernel->run_work_item(self.launch.arguments);
    WorkItem& item = self.items[position.work_item];
    item.barriers_reached = finished;
    if (--self.unfinished == 0)
        switch_stack(&item.stack_pointer, self.thread_stack_pointer);
    self.yield();
    __builtin_unreachable();
}

void Fibers::yield() {
    const std::uint32_t current = position.work_item;
    std::uint32_t next = current;
    do {
        if (++next == items.size()) {
            next = 0;
            ++round;
            if (waiting == unfinished) {
                waiting = 0;
                ++barriers_opened;
            }
        }
    } while (items[next].barriers_reached > barriers_opened);
    position.work_item = next;
    if (next != current)
        switch_stack(&items[current].stack_pointer, items[next].stack_pointer);
}

void Fibers::barrier() {
    ++items[position.work_item].barriers_reached;
    ++waiting;
    yield();
}

// Returns the round in which the offer was made, once every other work-item has had its turn.
std::uint64_t Fibers::offer(std::uint32_t value, const void* site) {
    const std::uint64_t offered = round;
    items[position.work_item].offers[offered % 2] = {offered, site, value};
    yield();
    return offered;
}

const Fibers::Offer* Fibers::offer_of(std::uint32_t item, std::uint64_t offered, const void* site) const {
    if (item >= items.size() || items[item].offers[offered % 2].round != offered)
        return nullptr;
    const Offer& found = items[item].offers[offered % 2];
    if (found.site != site)
        gap("the lanes of a wave in kernel ", launch.name, " are at different exchanges");
    return &found;
}

std::optional<std::uint32_t> Fibers::exchange(std::uint32_t value, std::uint32_t source_lane, const void* site) {
    const std::uint64_t offered = offer(value, site);
    const Offer* found = offer_of(position.work_item - lane() + source_lane, offered, site);
    return found == nullptr ? std::nullopt : std::optional(found->value);
}

// True in the first lane to come back, which has then filled `wave`.
bool Fibers::wait_for_wave(std::uint32_t value, const void* site) {
    const std::uint64_t offered = offer(value, site);
    const std::uint32_t start = position.work_item - lane();
    if (wave_round == offered && wave_start == start)
        return false;
    wave_round = offered;
    wave_start = start;
    wave.active = 0;
    for (std::uint32_t i = 0; i < launch.wave_size; ++i) {
        if (const Offer* found = offer_of(start + i, offered, site)) {
            wave.values[i] = found->value;
            wave.active |= std::uint64_t{1} << i;
        }
    }
    return true;
}

} // namespace sim
