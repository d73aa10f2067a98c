// Streams and events. All work is done inside the call that asks for it, so there is never anything to wait for.
#include "clock.hpp"

#include <hip/hip_runtime_api.h>

#include <atomic>

struct ihipStream_t {};

struct ihipEvent_t {
    std::uint64_t ticks = 0;
};

namespace {

constexpr float milliseconds_a_tick = 1e-6F;
std::atomic<std::uint64_t> ticks{0};

} // namespace

void sim::advance_clock(std::uint64_t work_items) { ticks += work_items; }

hipError_t hipStreamCreateWithFlags(hipStream_t* stream, unsigned) {
    *stream = new ihipStream_t;
    return hipSuccess;
}

hipError_t hipStreamDestroy(hipStream_t stream) {
    delete stream;
    return hipSuccess;
}

hipError_t hipEventCreate(hipEvent_t* event) {
    *event = new ihipEvent_t;
    return hipSuccess;
}

hipError_t hipEventCreateWithFlags(hipEvent_t* event, unsigned) { return hipEventCreate(event); }

hipError_t hipEventDestroy(hipEvent_t event) {
    delete event;
    return hipSuccess;
}

hipError_t hipEventRecord(hipEvent_t event, hipStream_t) {
    event->ticks = ++ticks;
    return hipSuccess;
}

hipError_t hipEventElapsedTime(float* milliseconds, hipEvent_t start, hipEvent_t stop) {
    *milliseconds = static_cast<float>(stop->ticks - start->ticks) * milliseconds_a_tick;
    return hipSuccess;
}

hipError_t hipLaunchHostFunc(hipStream_t, hipHostFn_t function, void* argument) {
    function(argument);
    return hipSuccess;
}

hipError_t hipDeviceSynchronize() { return hipSuccess; }
hipError_t hipStreamQuery(hipStream_t) { return hipSuccess; }
hipError_t hipStreamSynchronize(hipStream_t) { return hipSuccess; }
hipError_t hipEventSynchronize(hipEvent_t) { return hipSuccess; }
hipError_t hipStreamWaitEvent(hipStream_t, hipEvent_t, unsigned) { return hipSuccess; }
