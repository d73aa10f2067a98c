// The batched matrix product behind both rocBLAS and hipBLASLt.
#pragma once

#include "../maths/tensor.hpp"

namespace sim {

// A batch of column-major matrices, as BLAS describes one.
struct Matrices {
    Type type;
    const void* data;
    Index leading_dimension;
    Index batch_stride;
    bool transposed = false;
};

// d[m, n] = alpha * a[m, k] * b[k, n] + beta * c[m, n]
struct Gemm {
    Index m, n, k, batches;
    Matrices a, b, c, d;
    Type compute_type; // of the running sums, and of alpha and beta
    const void* alpha;
    const void* beta;
};

void run(const Gemm& gemm);

} // namespace sim
