// The calls that MIGraphX makes to rocBLAS.
#include "../common/gap.hpp"
#include "gemm.hpp"

#define ROCBLAS_BETA_FEATURES_API
#define ROCBLAS_NO_DEPRECATED_WARNINGS
#include <rocblas/rocblas.h>

// The header's macros of these names serve callers of an older interface.
#undef rocblas_gemm_ex
#undef rocblas_gemm_strided_batched_ex

struct _rocblas_handle {};

namespace {

using sim::Type;

constexpr rocblas_int only_solution = 1;

Type element_type(rocblas_datatype type) {
    switch (type) {
    case rocblas_datatype_f16_r: return Type::float16;
    case rocblas_datatype_bf16_r: return Type::bfloat16;
    case rocblas_datatype_f32_r: return Type::float32;
    case rocblas_datatype_f64_r: return Type::float64;
    case rocblas_datatype_i8_r: return Type::int8;
    case rocblas_datatype_u8_r: return Type::uint8;
    case rocblas_datatype_i32_r: return Type::int32;
    case rocblas_datatype_u32_r: return Type::uint32;
    default: sim::gap("rocBLAS data type ", type);
    }
}

// The combinations that rocBLAS documents for gemm_ex.
bool has_supported_types(const sim::Gemm& gemm) {
    const Type input = gemm.a.type, output = gemm.d.type, compute = gemm.compute_type;
    if (gemm.b.type != input || gemm.c.type != output)
        return false;
    if (input == Type::int8)
        return output == Type::int32 && compute == Type::int32;
    if ((input == Type::float16 || input == Type::bfloat16) && compute == Type::float32)
        return output == input || output == Type::float32;
    return (input == Type::float16 || input == Type::float32 || input == Type::float64) && output == input &&
           compute == input;
}

bool has_valid_sizes(const sim::Gemm& gemm) {
    return gemm.m >= 0 && gemm.n >= 0 && gemm.k >= 0 && gemm.batches >= 0 &&
           gemm.a.leading_dimension >= (gemm.a.transposed ? gemm.k : gemm.m) &&
           gemm.b.leading_dimension >= (gemm.b.transposed ? gemm.n : gemm.k) && gemm.c.leading_dimension >= gemm.m &&
           gemm.d.leading_dimension >= gemm.m &&
           (gemm.c.data != gemm.d.data || gemm.c.leading_dimension == gemm.d.leading_dimension);
}

rocblas_status list_solutions(rocblas_int* list, rocblas_int* size) {
    if (list == nullptr)
        *size = 1;
    else if (*size > 0)
        list[0] = only_solution;
    return rocblas_status_success;
}

} // namespace

rocblas_status rocblas_create_handle(rocblas_handle* handle) {
    *handle = new _rocblas_handle;
    return rocblas_status_success;
}

rocblas_status rocblas_destroy_handle(rocblas_handle handle) {
    delete handle;
    return rocblas_status_success;
}

rocblas_status rocblas_set_stream(rocblas_handle, hipStream_t) { return rocblas_status_success; }

rocblas_status rocblas_gemm_strided_batched_ex(
    rocblas_handle, rocblas_operation a_operation, rocblas_operation b_operation, rocblas_int m, rocblas_int n,
    rocblas_int k, const void* alpha, const void* a, rocblas_datatype a_type, rocblas_int lda, rocblas_stride a_stride,
    const void* b, rocblas_datatype b_type, rocblas_int ldb, rocblas_stride b_stride, const void* beta, const void* c,
    rocblas_datatype c_type, rocblas_int ldc, rocblas_stride c_stride, void* d, rocblas_datatype d_type,
    rocblas_int ldd, rocblas_stride d_stride, rocblas_int batches, rocblas_datatype compute_type, rocblas_gemm_algo,
    int32_t solution, uint32_t flags) {
    const sim::Gemm gemm{
        .m = m,
        .n = n,
        .k = k,
        .batches = batches,
        .a = {element_type(a_type), a, lda, a_stride, a_operation != rocblas_operation_none},
        .b = {element_type(b_type), b, ldb, b_stride, b_operation != rocblas_operation_none},
        .c = {element_type(c_type), c, ldc, c_stride},
        .d = {element_type(d_type), d, ldd, d_stride},
        .compute_type = element_type(compute_type),
        .alpha = alpha,
        .beta = beta,
    };
    if (!has_valid_sizes(gemm))
        return rocblas_status_invalid_size;
    if (!has_supported_types(gemm))
        return rocblas_status_not_implemented;
    if ((flags & rocblas_gemm_flags_check_solution_index) != 0)
        return solution <= only_solution ? rocblas_status_success : rocblas_status_invalid_value;
    sim::run(gemm);
    return rocblas_status_success;
}

rocblas_status rocblas_gemm_ex(rocblas_handle handle, rocblas_operation a_operation, rocblas_operation b_operation,
                               rocblas_int m, rocblas_int n, rocblas_int k, const void* alpha, const void* a,
                               rocblas_datatype a_type, rocblas_int lda, const void* b, rocblas_datatype b_type,
                               rocblas_int ldb, const void* beta, const void* c, rocblas_datatype c_type,
                               rocblas_int ldc, void* d, rocblas_datatype d_type, rocblas_int ldd,
                               rocblas_datatype compute_type, rocblas_gemm_algo algorithm, int32_t solution,
                               uint32_t flags) {
    return rocblas_gemm_strided_batched_ex(handle, a_operation, b_operation, m, n, k, alpha, a, a_type, lda, 0, b,
                                           b_type, ldb, 0, beta, c, c_type, ldc, 0, d, d_type, ldd, 0, 1, compute_type,
                                           algorithm, solution, flags);
}

rocblas_status rocblas_gemm_ex_get_solutions(rocblas_handle, rocblas_operation, rocblas_operation, rocblas_int,
                                             rocblas_int, rocblas_int, const void*, const void*, rocblas_datatype,
                                             rocblas_int, const void*, rocblas_datatype, rocblas_int, const void*,
                                             const void*, rocblas_datatype, rocblas_int, void*, rocblas_datatype,
                                             rocblas_int, rocblas_datatype, rocblas_gemm_algo, uint32_t,
                                             rocblas_int* list, rocblas_int* size) {
    return list_solutions(list, size);
}

rocblas_status rocblas_gemm_strided_batched_ex_get_solutions(
    rocblas_handle, rocblas_operation, rocblas_operation, rocblas_int, rocblas_int, rocblas_int, const void*,
    const void*, rocblas_datatype, rocblas_int, rocblas_stride, const void*, rocblas_datatype, rocblas_int,
    rocblas_stride, const void*, const void*, rocblas_datatype, rocblas_int, rocblas_stride, void*, rocblas_datatype,
    rocblas_int, rocblas_stride, rocblas_int, rocblas_datatype, rocblas_gemm_algo, uint32_t, rocblas_int* list,
    rocblas_int* size) {
    return list_solutions(list, size);
}
