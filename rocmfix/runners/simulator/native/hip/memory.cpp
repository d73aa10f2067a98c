// HIP's memory calls. A device pointer is an ordinary pointer.
#include "buffers.hpp"

#include <hip/hip_runtime_api.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fcntl.h>
#include <unistd.h>

namespace {

// One line for each copy between the host and the card, with its bytes.
void log_crossing(std::size_t size) {
    const char* path = std::getenv("ROCMFIX_COPY_LOG");
    const int log = path == nullptr ? -1 : open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    if (log >= 0) {
        dprintf(log, "%zu\n", size);
        close(log);
    }
}

bool is_on_card(const void* pointer) {
    const auto buffer = sim::buffer_around(pointer);
    return buffer && !buffer->on_host;
}

hipError_t allocate(void** pointer, std::size_t size, bool on_host) {
    // No card has this much. It is a negative size, which is MIGraphX's fault and no gap of the simulator.
    if (size >> 48 != 0)
        return hipErrorOutOfMemory;
    *pointer = size == 0 ? nullptr : sim::allocate(size, on_host);
    return hipSuccess;
}

// The real runtime checks a range against its buffer too.
bool is_valid(const void* pointer, std::size_t size) {
    const auto* first = static_cast<const char*>(pointer);
    const auto buffer = sim::buffer_around(pointer);
    return buffer ? first >= buffer->data && first + size <= buffer->data + buffer->size : pointer != nullptr;
}

} // namespace

hipError_t hipMalloc(void** pointer, std::size_t size) { return allocate(pointer, size, false); }

// MIGraphX's own copies are kernels. For each, it asks for host memory here or registers some, so that is what counts.
hipError_t hipHostMalloc(void** pointer, std::size_t size, unsigned) {
    log_crossing(size);
    return allocate(pointer, size, true);
}

hipError_t hipFree(void* pointer) {
    return pointer == nullptr || sim::release(pointer) ? hipSuccess : hipErrorInvalidValue;
}

hipError_t hipHostFree(void* pointer) { return hipFree(pointer); }

hipError_t hipHostRegister(void* pointer, std::size_t size, unsigned) {
    log_crossing(size);
    return pointer != nullptr && size > 0 ? hipSuccess : hipErrorInvalidValue;
}

hipError_t hipHostUnregister(void*) { return hipSuccess; }

hipError_t hipHostGetDevicePointer(void** device_pointer, void* host_pointer, unsigned) {
    *device_pointer = host_pointer;
    return hipSuccess;
}

hipError_t hipPointerGetAttributes(hipPointerAttribute_t* attributes, const void* pointer) {
    if (pointer == nullptr)
        return hipErrorInvalidValue;
    *attributes = {};
    attributes->type = hipMemoryTypeUnregistered;
    if (const auto buffer = sim::buffer_around(pointer))
        attributes->type = buffer->on_host ? hipMemoryTypeHost : hipMemoryTypeDevice;
    return hipSuccess;
}

hipError_t hipMemcpy2D(void* destination, std::size_t destination_pitch, const void* source, std::size_t source_pitch,
                       std::size_t width, std::size_t height, hipMemcpyKind) {
    if (width == 0 || height == 0)
        return hipSuccess;
    if (width > destination_pitch || width > source_pitch)
        return hipErrorInvalidValue;
    const auto extent = [&](std::size_t pitch) { return (height - 1) * pitch + width; };
    if (!is_valid(destination, extent(destination_pitch)) || !is_valid(source, extent(source_pitch)))
        return hipErrorInvalidValue;
    if (is_on_card(destination) != is_on_card(source))
        log_crossing(width * height);
    for (std::size_t row = 0; row < height; ++row)
        std::memmove(static_cast<char*>(destination) + row * destination_pitch,
                     static_cast<const char*>(source) + row * source_pitch, width);
    return hipSuccess;
}

hipError_t hipMemcpy(void* destination, const void* source, std::size_t size, hipMemcpyKind kind) {
    return hipMemcpy2D(destination, size, source, size, size, 1, kind);
}

hipError_t hipMemcpyAsync(void* destination, const void* source, std::size_t size, hipMemcpyKind kind, hipStream_t) {
    return hipMemcpy(destination, source, size, kind);
}

hipError_t hipMemcpyWithStream(void* destination, const void* source, std::size_t size, hipMemcpyKind kind,
                               hipStream_t) {
    return hipMemcpy(destination, source, size, kind);
}

hipError_t hipMemsetAsync(void* destination, int value, std::size_t size, hipStream_t) {
    if (size == 0)
        return hipSuccess;
    if (!is_valid(destination, size))
        return hipErrorInvalidValue;
    std::memset(destination, value, size);
    return hipSuccess;
}

hipError_t hipMemset(void* destination, int value, std::size_t size) {
    return hipMemsetAsync(destination, value, size, nullptr);
}
