// MIGraphX holds a program's whole file in memory while it saves or loads it, beside three copies of the weights.
// These write and read the same bytes without that.
#include <migraphx/file_buffer.hpp>
#include <migraphx/load_save.hpp>
#include <migraphx/msgpack.hpp>

#include <fstream>

namespace migraphx {
inline namespace MIGRAPHX_INLINE_NS {

void save(const program& p, const std::string& filename, const file_options& options) {
    if (options.format != "msgpack")
        return write_buffer(filename, save_buffer(p, options));
    std::ofstream file(filename, std::ios::binary);
    to_msgpack(p.to_value(), [&](const char* bytes, std::size_t count) { file.write(bytes, count); });
    if (!file.flush())
        MIGRAPHX_THROW("Error writing file: " + filename);
}

program load(const std::string& filename, const file_options& options) {
    if (options.format != "msgpack")
        return load_buffer(read_buffer(filename), options);
    const value contents = from_msgpack(read_buffer(filename));
    program p;
    p.from_value(contents);
    return p;
}

} // namespace MIGRAPHX_INLINE_NS
} // namespace migraphx
