// Device memory that shows mistakes: it starts as NaNs, and lies between guard pages.
#pragma once

#include <cstddef>
#include <optional>

namespace sim {

// guard | margin | the buffer | margin | guard
// The margins fill the buffer's pages. The last is short: it only keeps HIP's alignment of 256 bytes.
// Reading a margin gives NaNs and no fault, as a card allows it. Writing one is an overrun.
struct Buffer {
    char* data;
    std::size_t size;
    bool on_host;

    [[nodiscard]] char* first_page() const;
    [[nodiscard]] char* end_of_pages() const;
    // A byte of the margins that has been written, if any.
    [[nodiscard]] const char* damage() const;
};

char* allocate(std::size_t size, bool on_host);
bool release(void* data);

// The buffer whose data, margins or guards hold the address.
std::optional<Buffer> buffer_around(const void* address);

} // namespace sim
