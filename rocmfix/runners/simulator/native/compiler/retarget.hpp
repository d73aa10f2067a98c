// Turns a module of AMDGPU IR into an x86-64 object.
#pragma once

#include <filesystem>
#include <string>

namespace sim {

// Each kernel gets a KernelDescriptor. GPU instructions become calls into the kernel library.
void retarget_to_host(const std::string& ir, const std::filesystem::path& object);

} // namespace sim
