// Before MIGraphX asks hipBLASLt how much workspace a product needs, it makes 256 MB of random bytes for a trial
// workspace and uploads them. Nothing reads them, and they cost about a second for each product in the model.
// This file is in the library that is loaded first. It lets MIGraphX ask the same question with a one-byte trial.
#include "../common/gap.hpp"

#include <migraphx/shape.hpp>

#include <dlfcn.h>

namespace migraphx {
inline namespace MIGRAPHX_INLINE_NS {
namespace gpu {

struct context;

std::size_t hip_gemm_workspace_size(context& device, const shape& output, const std::vector<shape>& inputs, float alpha,
                                    float beta, std::int32_t solution) {
    // The original is in the caller's library, which RTLD_NEXT does not search.
    Dl_info self{}, caller{};
    dladdr(reinterpret_cast<void*>(&hip_gemm_workspace_size), &self);
    dladdr(__builtin_return_address(0), &caller);
    static void* const original = dlsym(dlopen(caller.dli_fname, RTLD_NOW | RTLD_NOLOAD), self.dli_sname);
    if (original == nullptr)
        sim::gap("MIGraphX has no ", __func__);
    // The workspace comes just before the result's buffer.
    std::vector<shape> smaller = inputs;
    smaller.at(inputs.size() - 2) = shape{shape::uint8_type, {1}};
    return reinterpret_cast<decltype(&hip_gemm_workspace_size)>(original)(device, output, smaller, alpha, beta,
                                                                          solution);
}

} // namespace gpu
} // namespace MIGRAPHX_INLINE_NS
} // namespace migraphx
