// Debian's serial OpenBLAS hands out its work buffers with no lock. They are all that its products share.
#include "../common/gap.hpp"

#include <dlfcn.h>

#include <mutex>

namespace {

std::mutex buffers;

template <class Function> Function* original(const char* name) {
    void* found = dlsym(dlopen("libopenblas.so.0", RTLD_NOW | RTLD_NOLOAD), name);
    if (found == nullptr)
        sim::gap("OpenBLAS has no ", name);
    return reinterpret_cast<Function*>(found);
}

} // namespace

extern "C" void* blas_memory_alloc(int position) {
    static auto* const take = original<void*(int)>("blas_memory_alloc");
    const std::lock_guard lock(buffers);
    return take(position);
}

extern "C" void blas_memory_free(void* buffer) {
    static auto* const give_back = original<void(void*)>("blas_memory_free");
    const std::lock_guard lock(buffers);
    give_back(buffer);
}
