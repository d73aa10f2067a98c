#include "imports.hpp"

#include "../common/gap.hpp"

#include <cxxabi.h>
#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <span>

namespace sim {
namespace {

Elf64_Xword dynamic_entry(const link_map& library, Elf64_Sxword tag) {
    for (const Elf64_Dyn* entry = library.l_ld; entry->d_tag != DT_NULL; ++entry)
        if (entry->d_tag == tag)
            return entry->d_un.d_val;
    gap("MIGraphX's library has no dynamic entry ", tag);
}

std::string demangled(const char* symbol) {
    char* text = abi::__cxa_demangle(symbol, nullptr, nullptr, nullptr);
    std::string name = text == nullptr ? symbol : text;
    std::free(text);
    return name;
}

} // namespace

void* Import::exchange(void* replacement) const {
    // The loader has made the table read-only.
    const std::uintptr_t page_size = getpagesize();
    void* page = reinterpret_cast<void*>(reinterpret_cast<std::uintptr_t>(address) / page_size * page_size);
    if (mprotect(page, page_size, PROT_READ | PROT_WRITE) != 0)
        gap("cannot redirect MIGraphX's calls to ", name);
    void* before = *address;
    *address = replacement;
    return before;
}

std::vector<Import> imports_of(const char* soname, const std::vector<std::string_view>& prefixes) {
    link_map* loaded = nullptr;
    void* handle = dlopen(soname, RTLD_NOW | RTLD_NOLOAD);
    if (handle == nullptr || dlinfo(handle, RTLD_DI_LINKMAP, &loaded) != 0)
        return {};
    const link_map& library = *loaded;
    const auto* symbols = reinterpret_cast<const Elf64_Sym*>(dynamic_entry(library, DT_SYMTAB));
    const auto* names = reinterpret_cast<const char*>(dynamic_entry(library, DT_STRTAB));
    const std::span relocations(reinterpret_cast<const Elf64_Rela*>(dynamic_entry(library, DT_JMPREL)),
                                dynamic_entry(library, DT_PLTRELSZ) / sizeof(Elf64_Rela));
    std::vector<Import> found;
    for (const Elf64_Rela& relocation : relocations) {
        const char* symbol = names + symbols[ELF64_R_SYM(relocation.r_info)].st_name;
        const auto begins = [&](std::string_view prefix) { return std::string_view(symbol).starts_with(prefix); };
        if (std::ranges::any_of(prefixes, begins))
            found.push_back({demangled(symbol), reinterpret_cast<void**>(library.l_addr + relocation.r_offset)});
    }
    return found;
}

} // namespace sim
