#include "cache.hpp"

#include "../common/bytes.hpp"
#include "../common/settings.hpp"

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <fcntl.h>
#include <map>
#include <mutex>
#include <sys/file.h>
#include <sys/stat.h>

namespace sim {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t default_limit = std::size_t{512} << 20;

// An entry is its value and then this, which also shows an entry that has the wrong name.
std::string seal(const fs::path& entry, std::string_view value) {
    const std::uint64_t sum = checksum(value) ^ checksum(entry.stem().native());
    return {reinterpret_cast<const char*>(&sum), sizeof sum};
}

std::optional<std::string> load(const fs::path& entry) {
    auto bytes = read_file(entry);
    if (!bytes || bytes->size() < sizeof(std::uint64_t))
        return std::nullopt;
    const std::string_view value(bytes->data(), bytes->size() - sizeof(std::uint64_t));
    if (!bytes->ends_with(seal(entry, value)))
        return std::nullopt;
    bytes->resize(value.size());
    utimensat(AT_FDCWD, entry.c_str(), nullptr, 0); // the least recently used go first
    return bytes;
}

// The right to write one entry: a lock on the file that will be renamed to it. The system lets go if we are killed.
class Draft {
  public:
    explicit Draft(const fs::path& entry) : entry(entry), path(fs::path(entry) += ".draft") {
        while ((file = open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666)) >= 0) {
            while (flock(file, LOCK_EX) != 0 && errno == EINTR) {
            }
            if (is_in_place())
                return;
            close(file); // the holder before us has published or removed it
        }
    }
    Draft(const Draft&) = delete;
    Draft& operator=(const Draft&) = delete;
    ~Draft() {
        if (file < 0)
            return;
        if (is_in_place())
            unlink(path.c_str());
        close(file);
    }

    bool publish(const std::string& value) const {
        return file >= 0 && write_file(path, value + seal(entry, value)) && rename(path.c_str(), entry.c_str()) == 0;
    }

  private:
    [[nodiscard]] bool is_in_place() const {
        struct stat held{}, named{};
        return fstat(file, &held) == 0 && stat(path.c_str(), &named) == 0 && held.st_ino == named.st_ino;
    }

    fs::path entry, path;
    int file = -1;
};

void trim(const fs::path& folder, std::size_t limit) {
    struct File {
        std::pair<std::time_t, long> used;
        std::size_t size;
        fs::path path;
    };
    std::vector<File> files;
    std::error_code error;
    for (fs::directory_iterator each(folder, error); !error && each != fs::directory_iterator(); each.increment(error))
        if (struct stat status{}; stat(each->path().c_str(), &status) == 0 && S_ISREG(status.st_mode))
            files.push_back({{status.st_mtim.tv_sec, status.st_mtim.tv_nsec}, std::size_t(status.st_size), *each});
    std::ranges::sort(files, std::greater{}, &File::used);
    std::size_t total = 0;
    for (const File& file : files)
        if ((total += file.size) > limit)
            fs::remove(file.path, error);
}

// Listing the folder is slow, so a process does it at its first write and after each sixteenth of the limit.
void note_written(const fs::path& folder, std::size_t size) {
    static std::atomic<std::size_t> written{0};
    const std::size_t limit = number_setting("ROCMFIX_SIM_CACHE_BYTES", default_limit), step = limit / 16 + 1;
    if (const std::size_t before = written.fetch_add(size); before == 0 || before / step != (before + size) / step)
        trim(folder, limit - step);
}

// What could not be stored stays in memory, or the precompiled header would be made again for each kernel.
std::mutex unstored_mutex;
std::map<fs::path, std::string> unstored;

std::optional<std::string> find(const fs::path& entry) {
    if (const std::lock_guard lock(unstored_mutex); unstored.contains(entry))
        return unstored[entry];
    return load(entry);
}

} // namespace

void CacheKey::add(std::string_view part) {
    constexpr unsigned __int128 odd = static_cast<unsigned __int128>(0x9e3779b97f4a7c15) << 64 | 0xf39cc0605cedc835;
    state = (state ^ (static_cast<unsigned __int128>(part.size()) << 64 | checksum(part))) * odd;
    state ^= state >> 64;
}

std::string CacheKey::name() const {
    char digits[33];
    std::snprintf(digits, sizeof digits, "%016lx%016lx", std::uint64_t(state >> 64), std::uint64_t(state));
    return digits;
}

std::string cached(const CacheKey& key, const std::function<std::string()>& make) {
    const fs::path folder = setting("ROCMFIX_SIM_CACHE"), entry = folder / key.name();
    if (auto value = find(entry))
        return *std::move(value);
    std::error_code ignored;
    fs::create_directories(folder, ignored);
    const Draft draft(entry);
    if (auto value = find(entry))
        return *std::move(value);
    std::string value = make();
    if (draft.publish(value)) {
        note_written(folder, value.size());
    } else {
        const std::lock_guard lock(unstored_mutex);
        unstored[entry] = value;
    }
    return value;
}

} // namespace sim
