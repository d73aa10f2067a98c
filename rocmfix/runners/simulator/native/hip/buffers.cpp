#include "buffers.hpp"

#include "../common/gap.hpp"
#include "../common/kernel_abi.hpp"
#include "faults.hpp"

#include <algorithm>
#include <cstring>
#include <map>
#include <mutex>
#include <sys/mman.h>

namespace sim {
namespace {

constexpr std::size_t alignment = 256, page = 4096;
// It costs only addresses, and is wide so that a wrong index does not reach the next buffer.
constexpr std::size_t guard = std::size_t{64} << 20;

std::size_t round_up(std::size_t size, std::size_t step) { return (size + step - 1) / step * step; }

struct Registry {
    std::mutex mutex;
    std::map<const char*, Buffer> by_end_of_guard;
};

// Never destroyed: MIGraphX frees buffers while the process exits.
Registry& registry() {
    static Registry& instance = *new Registry;
    return instance;
}

const char* first_written(const char* begin, const char* end) {
    static const std::string& unwritten = *new std::string(page, static_cast<char>(unwritten_byte));
    if (std::memcmp(begin, unwritten.data(), end - begin) == 0)
        return nullptr;
    return std::mismatch(begin, end, unwritten.data()).first;
}

} // namespace

char* Buffer::end_of_pages() const { return data + round_up(size, alignment); }

char* Buffer::first_page() const { return end_of_pages() - round_up(size, page); }

const char* Buffer::damage() const {
    const char* after = first_written(data + size, end_of_pages());
    return after != nullptr ? after : first_written(first_page(), data);
}

char* allocate(std::size_t size, bool on_host) {
    report_faults();
    // An error code would be blamed on the model, though a card may well have the memory.
    const auto too_large = [&] { gap("this machine has too little memory for a device buffer of ", size, " bytes"); };
    if (size / page >= static_cast<std::size_t>(sysconf(_SC_PHYS_PAGES)))
        too_large();
    const std::size_t pages = round_up(size, page);
    void* mapping = mmap(nullptr, pages + 2 * guard, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapping == MAP_FAILED)
        too_large();
    char* first = static_cast<char*>(mapping) + guard;
    if (mprotect(first, pages, PROT_READ | PROT_WRITE) != 0)
        too_large();
    madvise(first, pages, MADV_POPULATE_WRITE); // one call in place of a fault for each page
    std::memset(first, unwritten_byte, pages);

    const Buffer buffer{first + pages - round_up(size, alignment), size, on_host};
    const std::lock_guard lock(registry().mutex);
    registry().by_end_of_guard.emplace(buffer.end_of_pages() + guard, buffer);
    return buffer.data;
}

bool release(void* data) {
    const auto buffer = buffer_around(data);
    if (!buffer || buffer->data != data)
        return false;
    const std::lock_guard lock(registry().mutex);
    registry().by_end_of_guard.erase(buffer->end_of_pages() + guard);
    munmap(buffer->first_page() - guard, round_up(buffer->size, page) + 2 * guard);
    return true;
}

std::optional<Buffer> buffer_around(const void* address) {
    const auto* byte = static_cast<const char*>(address);
    const std::lock_guard lock(registry().mutex);
    const auto next = registry().by_end_of_guard.upper_bound(byte);
    if (next == registry().by_end_of_guard.end() || byte < next->second.first_page() - guard)
        return std::nullopt;
    return next->second;
}

} // namespace sim
