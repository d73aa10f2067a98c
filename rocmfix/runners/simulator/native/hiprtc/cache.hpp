// Keeps compiled kernels on disk. The folder belongs to one build of the simulator and its compiler.
#pragma once

#include <functional>
#include <string>
#include <string_view>

namespace sim {

// A 128-bit name for a list of strings.
class CacheKey {
  public:
    void add(std::string_view part);
    [[nodiscard]] std::string name() const;

  private:
    unsigned __int128 state = 1;
};

// The stored value, or else what `make` returns. Of all the threads and processes that ask for
// one key, one makes the value and the others wait for it. A cache that is damaged, full or
// read-only costs only time.
std::string cached(const CacheKey& key, const std::function<std::string()>& make);

} // namespace sim
