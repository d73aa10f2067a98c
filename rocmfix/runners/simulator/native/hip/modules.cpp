// Loads the code objects that the hiprtc stand-in makes, and launches their kernels.
#include "../common/bytes.hpp"
#include "../common/settings.hpp"
#include "clock.hpp"
#include "faults.hpp"

#include <hip/hip_runtime_api.h>

#include <atomic>
#include <cerrno>
#include <dlfcn.h>
#include <list>
#include <sys/mman.h>

struct ihipModuleSymbol_t {
    std::string name;
    const sim::KernelDescriptor* kernel;
};

struct ihipModule_t {
    void* library;
    std::list<ihipModuleSymbol_t> functions;
};

namespace {

constexpr std::uint32_t largest_block = 1024;

// dlopen takes a path that it has seen for the same library, and descriptors are reused.
// So each load spells its path differently: a serial number, in `/` and `./`.
std::string fresh_path(int file) {
    static std::atomic<std::uint64_t> loads{0};
    std::string path = "/proc/self/fd/";
    for (std::uint64_t serial = ++loads; serial != 0; serial /= 2)
        path += serial % 2 == 0 ? "/" : "./";
    return path + std::to_string(file);
}

void* load(std::string_view shared_object) {
    const int file = memfd_create("rocmfix-kernel", MFD_CLOEXEC);
    const std::string path = fresh_path(file);
    if (file < 0 || !sim::write_file(path, shared_object))
        sim::gap("cannot put a kernel in memory: ", std::strerror(errno));
    void* library = dlopen(path.c_str(), RTLD_NOW);
    if (library == nullptr)
        sim::gap("cannot load a kernel: ", dlerror());
    close(file);
    return library;
}

} // namespace

hipError_t hipModuleLoadData(hipModule_t* module, const void* image) {
    *module = nullptr;
    sim::CodeObjectHeader header;
    if (std::strncmp(static_cast<const char*>(image), header.magic, sizeof header.magic) != 0)
        sim::gap("this program's kernels were not compiled by this simulator");
    std::memcpy(&header, image, sizeof header);
    if (sim::setting("ROCMFIX_SIM_ARCH") != header.architecture)
        return hipErrorNoBinaryForGpu;
    const std::string_view shared_object(static_cast<const char*>(image) + sizeof header, header.size);
    if (sim::checksum(shared_object) != header.checksum)
        return hipErrorInvalidImage;
    *module = new ihipModule_t{load(shared_object), {}};
    return hipSuccess;
}

hipError_t hipModuleUnload(hipModule_t module) {
    dlclose(module->library);
    delete module;
    return hipSuccess;
}

hipError_t hipModuleGetFunction(hipFunction_t* function, hipModule_t module, const char* name) {
    const void* kernel = dlsym(module->library, sim::text(name, sim::descriptor_suffix).c_str());
    if (kernel == nullptr)
        return hipErrorNotFound;
    *function = &module->functions.emplace_back(name, static_cast<const sim::KernelDescriptor*>(kernel));
    return hipSuccess;
}

hipError_t hipExtModuleLaunchKernel(hipFunction_t function, std::uint32_t global_x, std::uint32_t global_y,
                                    std::uint32_t global_z, std::uint32_t local_x, std::uint32_t local_y,
                                    std::uint32_t local_z, std::size_t shared_bytes, hipStream_t stream,
                                    void** parameters, void** extra, hipEvent_t start, hipEvent_t stop, std::uint32_t) {
    if (global_y != 1 || global_z != 1 || local_y != 1 || local_z != 1 || shared_bytes != 0 || parameters != nullptr ||
        extra == nullptr || extra[0] != HIP_LAUNCH_PARAM_BUFFER_POINTER || extra[2] != HIP_LAUNCH_PARAM_BUFFER_SIZE)
        sim::gap("kernel ", function->name, " is launched in a form that the simulator lacks");
    if (global_x == 0 || local_x == 0 || local_x > largest_block)
        return hipErrorInvalidConfiguration;
    if (*static_cast<const std::size_t*>(extra[3]) < function->kernel->argument_count * sizeof(void*))
        return hipErrorInvalidValue;

    static const auto wave_size = static_cast<std::uint32_t>(sim::number_setting("ROCMFIX_SIM_WAVE_SIZE"));
    const sim::Launch launch{.name = function->name.c_str(),
                             .kernel = function->kernel,
                             .arguments = static_cast<void* const*>(extra[1]),
                             .global_size = global_x,
                             .local_size = std::min(local_x, global_x),
                             .wave_size = wave_size};
    if (start != nullptr)
        (void)hipEventRecord(start, stream);
    sim::run(launch);
    sim::check_margins(launch);
    sim::advance_clock(global_x);
    return stop != nullptr ? hipEventRecord(stop, stream) : hipSuccess;
}
