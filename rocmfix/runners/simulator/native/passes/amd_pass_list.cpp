// AMD's builds have MLIR, and Debian's has none. That also changes the list of passes: only a build without MLIR
// turns QuantizeLinear and DequantizeLinear into plain arithmetic. This gives AMD's answer, so AMD's list runs.
// In Debian's build fuse_mlir is empty, and fuse_attention stays off, because only MLIR can run what it makes.
#include <migraphx/env.hpp>

namespace migraphx {
inline namespace MIGRAPHX_INLINE_NS {
namespace gpu {

MIGRAPHX_DECLARE_ENV_VAR(MIGRAPHX_DISABLE_MLIR)

bool mlir_enabled() { return !enabled(MIGRAPHX_DISABLE_MLIR{}); }

} // namespace gpu
} // namespace MIGRAPHX_INLINE_NS
} // namespace migraphx
