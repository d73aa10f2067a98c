// The calls that MIGraphX makes to hipBLASLt.
#include "../common/gap.hpp"
#include "gemm.hpp"

#include <hipblaslt/hipblaslt-ext.hpp>

#include <cstring>

namespace {

using sim::Type;

constexpr int only_solution = 1;
// Unused. MIGraphX takes a size of zero for "unknown", and then allocates 256 MB.
constexpr std::size_t workspace_bytes = 256;

struct Layout : hipblasLtMatrixLayoutOpaque_t {
    Type type;
    sim::Index rows, columns, leading_dimension;
    std::int32_t batches = 1;
    std::int64_t batch_stride = 0;
};

struct Product : hipblasLtMatmulDescOpaque_t {
    Type compute_type;
    hipblasOperation_t a_operation = HIPBLAS_OP_N, b_operation = HIPBLAS_OP_N;
};

Type element_type(hipDataType type) {
    switch (type) {
    case HIP_R_16F: return Type::float16;
    case HIP_R_16BF: return Type::bfloat16;
    case HIP_R_32F: return Type::float32;
    case HIP_R_8I: return Type::int8;
    case HIP_R_8U: return Type::uint8;
    case HIP_R_32I: return Type::int32;
    case HIP_R_8F_E4M3: return Type::float8_e4m3fn;
    case HIP_R_8F_E4M3_FNUZ: return Type::float8_e4m3fnuz;
    case HIP_R_8F_E5M2: return Type::float8_e5m2;
    case HIP_R_8F_E5M2_FNUZ: return Type::float8_e5m2fnuz;
    default: sim::gap("hipBLASLt data type ", type);
    }
}

bool is_integer(Type type) { return type == Type::int8 || type == Type::uint8 || type == Type::int32; }

const Layout& layout(hipblasLtMatrixLayout_t opaque) { return *static_cast<Layout*>(opaque); }

hipblasStatus_t check(hipblasLtMatmulDesc_t product, hipblasLtMatrixLayout_t a, hipblasLtMatrixLayout_t b,
                      hipblasLtMatrixLayout_t c, hipblasLtMatrixLayout_t d) {
    const bool integer = static_cast<Product*>(product)->compute_type == Type::int32;
    for (const hipblasLtMatrixLayout_t matrix : {a, b, c, d}) {
        const Type type = layout(matrix).type;
        const Type integer_type = matrix == a || matrix == b ? Type::int8 : Type::int32;
        if (integer ? type != integer_type : is_integer(type))
            return HIPBLAS_STATUS_NOT_SUPPORTED;
        if (layout(matrix).batches != layout(d).batches || layout(matrix).batch_stride < 0)
            return HIPBLAS_STATUS_INVALID_VALUE;
    }
    return HIPBLAS_STATUS_SUCCESS;
}

template <class Field> hipblasStatus_t set(Field& field, const void* value, std::size_t size) {
    if (size < sizeof field)
        return HIPBLAS_STATUS_INVALID_VALUE;
    std::memcpy(&field, value, sizeof field);
    return HIPBLAS_STATUS_SUCCESS;
}

hipblasLtMatmulHeuristicResult_t solution() {
    hipblasLtMatmulHeuristicResult_t result{};
    result.workspaceSize = workspace_bytes;
    return result;
}

} // namespace

hipblasStatus_t hipblasLtCreate(hipblasLtHandle_t* handle) {
    *handle = new char;
    return HIPBLAS_STATUS_SUCCESS;
}

hipblasStatus_t hipblasLtDestroy(hipblasLtHandle_t handle) {
    delete static_cast<char*>(handle);
    return HIPBLAS_STATUS_SUCCESS;
}

hipblasStatus_t hipblasLtMatrixLayoutCreate(hipblasLtMatrixLayout_t* created, hipDataType type, uint64_t rows,
                                            uint64_t columns, int64_t ld) {
    *created = new Layout{{}, element_type(type), static_cast<sim::Index>(rows), static_cast<sim::Index>(columns), ld};
    return HIPBLAS_STATUS_SUCCESS;
}

hipblasStatus_t hipblasLtMatrixLayoutDestroy(hipblasLtMatrixLayout_t matrix) {
    delete static_cast<Layout*>(matrix);
    return HIPBLAS_STATUS_SUCCESS;
}

hipblasStatus_t hipblasLtMatrixLayoutSetAttribute(hipblasLtMatrixLayout_t matrix,
                                                  hipblasLtMatrixLayoutAttribute_t attribute, const void* value,
                                                  size_t size) {
    if (attribute == HIPBLASLT_MATRIX_LAYOUT_BATCH_COUNT)
        return set(static_cast<Layout*>(matrix)->batches, value, size);
    if (attribute == HIPBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET)
        return set(static_cast<Layout*>(matrix)->batch_stride, value, size);
    sim::gap("hipBLASLt matrix attribute ", attribute);
}

hipblasStatus_t hipblasLtMatmulDescCreate(hipblasLtMatmulDesc_t* created, hipblasComputeType_t compute_type,
                                          hipDataType scale_type) {
    if (!(compute_type == HIPBLAS_COMPUTE_32F && scale_type == HIP_R_32F) &&
        !(compute_type == HIPBLAS_COMPUTE_32I && scale_type == HIP_R_32I))
        sim::gap("hipBLASLt compute type ", compute_type, " with scale type ", scale_type);
    *created = new Product{{}, element_type(scale_type)};
    return HIPBLAS_STATUS_SUCCESS;
}

hipblasStatus_t hipblasLtMatmulDescDestroy(hipblasLtMatmulDesc_t product) {
    delete static_cast<Product*>(product);
    return HIPBLAS_STATUS_SUCCESS;
}

hipblasStatus_t hipblasLtMatmulDescSetAttribute(hipblasLtMatmulDesc_t product,
                                                hipblasLtMatmulDescAttributes_t attribute, const void* value,
                                                size_t size) {
    if (attribute == HIPBLASLT_MATMUL_DESC_TRANSA)
        return set(static_cast<Product*>(product)->a_operation, value, size);
    if (attribute == HIPBLASLT_MATMUL_DESC_TRANSB)
        return set(static_cast<Product*>(product)->b_operation, value, size);
    sim::gap("hipBLASLt product attribute ", attribute);
}

hipblasStatus_t hipblasLtMatmulPreferenceCreate(hipblasLtMatmulPreference_t* created) {
    *created = new hipblasLtMatmulPreferenceOpaque_t;
    return HIPBLAS_STATUS_SUCCESS;
}

hipblasStatus_t hipblasLtMatmulPreferenceDestroy(hipblasLtMatmulPreference_t preference) {
    delete preference;
    return HIPBLAS_STATUS_SUCCESS;
}

// Preferences choose among solutions, and there is only one.
hipblasStatus_t hipblasLtMatmulPreferenceSetAttribute(hipblasLtMatmulPreference_t,
                                                      hipblasLtMatmulPreferenceAttributes_t, const void*, size_t) {
    return HIPBLAS_STATUS_SUCCESS;
}

hipblasStatus_t hipblasLtMatmulAlgoGetHeuristic(hipblasLtHandle_t, hipblasLtMatmulDesc_t product,
                                                hipblasLtMatrixLayout_t a, hipblasLtMatrixLayout_t b,
                                                hipblasLtMatrixLayout_t c, hipblasLtMatrixLayout_t d,
                                                hipblasLtMatmulPreference_t, int wanted,
                                                hipblasLtMatmulHeuristicResult_t results[], int* found) {
    const hipblasStatus_t status = wanted < 1 ? HIPBLAS_STATUS_INVALID_VALUE : check(product, a, b, c, d);
    *found = 0;
    if (status == HIPBLAS_STATUS_SUCCESS)
        results[(*found)++] = solution();
    return status;
}

hipblasStatus_t hipblasLtMatmul(hipblasLtHandle_t, hipblasLtMatmulDesc_t opaque, const void* alpha, const void* a,
                                hipblasLtMatrixLayout_t a_layout, const void* b, hipblasLtMatrixLayout_t b_layout,
                                const void* beta, const void* c, hipblasLtMatrixLayout_t c_layout, void* d,
                                hipblasLtMatrixLayout_t d_layout, const hipblasLtMatmulAlgo_t*, void*, size_t,
                                hipStream_t) {
    const hipblasStatus_t status = check(opaque, a_layout, b_layout, c_layout, d_layout);
    if (status != HIPBLAS_STATUS_SUCCESS)
        return status;
    const auto& product = *static_cast<Product*>(opaque);
    const auto matrices = [](const void* data, const Layout& matrix, hipblasOperation_t operation) {
        return sim::Matrices{matrix.type, data, matrix.leading_dimension, matrix.batch_stride,
                             operation != HIPBLAS_OP_N};
    };
    sim::run({
        .m = layout(d_layout).rows,
        .n = layout(d_layout).columns,
        .k = product.a_operation == HIPBLAS_OP_N ? layout(a_layout).columns : layout(a_layout).rows,
        .batches = layout(d_layout).batches,
        .a = matrices(a, layout(a_layout), product.a_operation),
        .b = matrices(b, layout(b_layout), product.b_operation),
        .c = matrices(c, layout(c_layout), HIPBLAS_OP_N),
        .d = matrices(d, layout(d_layout), HIPBLAS_OP_N),
        .compute_type = product.compute_type,
        .alpha = alpha,
        .beta = beta,
    });
    return HIPBLAS_STATUS_SUCCESS;
}

namespace hipblaslt_ext {

hipblasStatus_t getAllAlgos(hipblasLtHandle_t, GemmType, hipblasOperation_t, hipblasOperation_t, hipDataType,
                            hipDataType, hipDataType, hipDataType, hipblasComputeType_t,
                            std::vector<hipblasLtMatmulHeuristicResult_t>& results) {
    results = {solution()};
    return HIPBLAS_STATUS_SUCCESS;
}

int getIndexFromAlgo(hipblasLtMatmulAlgo_t&) { return only_solution; }

hipblasStatus_t getAlgosFromIndex(hipblasLtHandle_t, std::vector<int>& indices,
                                  std::vector<hipblasLtMatmulHeuristicResult_t>& results) {
    results.assign(indices.size(), solution());
    return HIPBLAS_STATUS_SUCCESS;
}

hipblasStatus_t matmulIsAlgoSupported(hipblasLtHandle_t, hipblasLtMatmulDesc_t product, const void*,
                                      hipblasLtMatrixLayout_t a, hipblasLtMatrixLayout_t b, const void*,
                                      hipblasLtMatrixLayout_t c, hipblasLtMatrixLayout_t d, hipblasLtMatmulAlgo_t&,
                                      size_t& workspace_size) {
    workspace_size = workspace_bytes;
    return check(product, a, b, c, d);
}

} // namespace hipblaslt_ext
