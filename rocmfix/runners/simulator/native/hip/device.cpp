// The one simulated card.
#include "../common/settings.hpp"

#include <hip/hip_runtime_api.h>

hipError_t hipGetDevice(int* device) {
    *device = 0;
    return hipSuccess;
}

hipError_t hipGetDeviceCount(int* count) {
    *count = 1;
    return hipSuccess;
}

// Each call returns its own error, and none is left for later.
hipError_t hipGetLastError() { return hipSuccess; }

hipError_t hipSetDevice(int device) { return device == 0 ? hipSuccess : hipErrorInvalidDevice; }

hipError_t hipGetDeviceProperties(hipDeviceProp_t* properties, int device) {
    if (device != 0)
        return hipErrorInvalidDevice;
    *properties = {};
    sim::setting("ROCMFIX_SIM_ARCH").copy(properties->gcnArchName, sizeof properties->gcnArchName - 1);
    properties->warpSize = static_cast<int>(sim::number_setting("ROCMFIX_SIM_WAVE_SIZE"));
    properties->multiProcessorCount = static_cast<int>(sim::number_setting("ROCMFIX_SIM_COMPUTE_UNITS"));
    properties->maxThreadsPerMultiProcessor = 2048;
    properties->maxThreadsPerBlock = 1024;
    return hipSuccess;
}

// In the real runtime's words, since they end up in MIGraphX's messages.
const char* hipGetErrorString(hipError_t error) {
    switch (error) {
    case hipSuccess: return "no error";
    case hipErrorInvalidValue: return "invalid argument";
    case hipErrorOutOfMemory: return "out of memory";
    case hipErrorInvalidConfiguration: return "invalid configuration argument";
    case hipErrorInvalidDevice: return "invalid device ordinal";
    case hipErrorInvalidImage: return "device kernel image is invalid";
    case hipErrorNoBinaryForGpu: return "no kernel image is available for execution on the device";
    case hipErrorNotFound: return "named symbol not found";
    default: return "unknown error";
    }
}
