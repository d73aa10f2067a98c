#include "launch.hpp"

#include "../common/parallel_for.hpp"
#include "fibers.hpp"
#include "position.hpp"

#include <optional>

namespace sim {
namespace {

void run_blocks(const Launch& launch, std::uint32_t first, std::uint32_t last) {
    const ImplicitArguments implicit_arguments{
        .full_blocks = {launch.global_size / launch.local_size, 1, 1},
        .block_size = {static_cast<std::uint16_t>(launch.local_size), 1, 1},
        .partial_block_size = {static_cast<std::uint16_t>(launch.global_size % launch.local_size), 0, 0}};
    std::optional<Fibers> fibers;
    if (launch.kernel->cooperates != 0)
        fibers.emplace(launch);
    position = {&launch, &implicit_arguments, fibers ? &*fibers : nullptr, 0, 0};
    for (position.block = first; position.block < last; ++position.block) {
        const std::uint32_t size = std::min(launch.local_size, launch.global_size - position.block * launch.local_size);
        launch.kernel->start_block();
        if (fibers)
            fibers->run_block(size);
        else
            for (position.work_item = 0; position.work_item < size; ++position.work_item)
                launch.kernel->run_work_item(launch.arguments);
    }
    position = {};
}

} // namespace

void run(const Launch& launch) {
    const std::uint32_t blocks = (launch.global_size - 1) / launch.local_size + 1;
    if (launch.kernel->has_atomics != 0)
        return run_blocks(launch, 0, blocks);
    const std::size_t work_items_worth_a_thread = launch.kernel->cooperates != 0 ? 2048 : 8192;
    parallel_for(blocks, work_items_worth_a_thread / launch.local_size,
                 [&](std::size_t first, std::size_t last) { run_blocks(launch, first, last); });
}

const Launch* current_launch() { return position.launch; }

} // namespace sim

extern "C" {

std::uint32_t amdgcn_workitem_id_x() { return sim::position.work_item; }
std::uint32_t amdgcn_workgroup_id_x() { return sim::position.block; }
const void* amdgcn_implicitarg_ptr() { return sim::position.implicit_arguments; }

// Launches have one dimension.
std::uint32_t amdgcn_workitem_id_y() { return 0; }
std::uint32_t amdgcn_workitem_id_z() { return 0; }
std::uint32_t amdgcn_workgroup_id_y() { return 0; }
std::uint32_t amdgcn_workgroup_id_z() { return 0; }

// These two count the mask's bits below the caller's lane.
std::uint32_t amdgcn_mbcnt_lo(std::uint32_t mask, std::uint32_t base) {
    return base + __builtin_popcountll(mask & ((1ULL << sim::lane()) - 1));
}
std::uint32_t amdgcn_mbcnt_hi(std::uint32_t mask, std::uint32_t base) {
    return base + __builtin_popcountll(mask & (((1ULL << sim::lane()) - 1) >> 32));
}

// Kernels ask only to choose an atomic instruction, and the one for global memory serves everywhere.
bool amdgcn_is_shared(const void*) { return false; }
bool amdgcn_is_private(const void*) { return false; }
}
