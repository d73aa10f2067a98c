// HIP's memory calls. A device pointer is an ordinary pointer.
#include "buffers.hpp"

#include <hip/hip_runtime_api.h>

#include <cstring>

namespace {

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

hipError_t hipHostMalloc(void** pointer, std::size_t size, unsigned) { return allocate(pointer, size, true); }

hipError_t hipFree(void* pointer) {
    return pointer == nullptr || sim::release(pointer) ? hipSuccess : hipErrorInvalidValue;
}

hipError_t hipHostRegister(void* pointer, std::size_t size, unsigned) {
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

hipError_t hipMemcpy(void* destination, const void* source, std::size_t size, hipMemcpyKind) {
    if (size == 0)
        return hipSuccess;
    if (!is_valid(destination, size) || !is_valid(source, size))
        return hipErrorInvalidValue;
    std::memmove(destination, source, size);
    return hipSuccess;
}

hipError_t hipMemcpyAsync(void* destination, const void* source, std::size_t size, hipMemcpyKind kind, hipStream_t) {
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
