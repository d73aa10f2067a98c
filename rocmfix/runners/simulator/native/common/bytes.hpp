// Whole files, checksums, and lists of strings as bytes.
#pragma once

#include <cstdint>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace sim {

// libstdc++'s hash is the 64-bit MurmurHash2: fast, and the same in every process.
inline std::uint64_t checksum(std::string_view bytes) { return std::hash<std::string_view>{}(bytes); }

inline std::optional<std::string> read_file(const std::filesystem::path& path) {
    std::error_code error;
    const auto size = std::filesystem::file_size(path, error);
    if (error)
        return std::nullopt;
    std::string bytes(size, '\0');
    if (!std::ifstream(path, std::ios::binary).read(bytes.data(), static_cast<std::streamsize>(size)))
        return std::nullopt;
    return bytes;
}

[[nodiscard]] inline bool write_file(const std::filesystem::path& path, std::string_view bytes) {
    std::ofstream file(path, std::ios::binary);
    file << bytes;
    file.close();
    return !file.fail();
}

// C strings, each ended by its zero.
inline std::string join_strings(const std::vector<std::string>& strings) {
    std::string bytes;
    for (const std::string& each : strings)
        bytes.append(each.c_str(), each.size() + 1);
    return bytes;
}

inline std::vector<const char*> split_strings(const std::string& bytes) {
    std::vector<const char*> strings;
    for (std::size_t at = 0; at < bytes.size(); at += std::strlen(&bytes[at]) + 1)
        strings.push_back(&bytes[at]);
    return strings;
}

} // namespace sim
