// One product of row-major matrices, by OpenBLAS. Debian's serial build is safe across a fork.
// Threads may share it only because of blas/buffer_lock.cpp.
#pragma once

#include "../common/parallel_for.hpp"
#include "tensor.hpp"

#include <type_traits>

// Declared here, since the package with cblas.h is as large again as the library.
extern "C" {
void cblas_sgemm(int order, int transpose_a, int transpose_b, int m, int n, int k, float alpha, const float* a, int lda,
                 const float* b, int ldb, float beta, float* c, int ldc);
void cblas_dgemm(int order, int transpose_a, int transpose_b, int m, int n, int k, double alpha, const double* a,
                 int lda, const double* b, int ldb, double beta, double* c, int ldc);
}

namespace sim {

template <class Number> struct Factor {
    const Number* data;
    Index row_stride; // as stored
    bool transposed = false;
};

// result[rows, columns] = left[rows, depth] * right[depth, columns]. No size may be zero.
template <class Number>
void multiply(Index rows, Index columns, Index depth, Factor<Number> left, Factor<Number> right, Number* result,
              Index result_stride) {
    constexpr int row_major = 101, as_stored = 111, transposed = 112;
    const auto call = [&](auto gemm) {
        gemm(row_major, left.transposed ? transposed : as_stored, right.transposed ? transposed : as_stored, rows,
             columns, depth, 1, left.data, left.row_stride, right.data, right.row_stride, 0, result, result_stride);
    };
    if constexpr (std::is_same_v<Number, float>)
        call(cblas_sgemm);
    else
        call(cblas_dgemm);
}

// Spreads tasks that call multiply() over the cores. The caller's tasks must not depend on the number of cores,
// or the rounding would.
template <class Body> void share_products(Index tasks, Index operations_each, const Body& body) {
    // OpenBLAS reserves 128 MB for each thread, which counts towards the memory limit.
    constexpr Index most_threads = 8, operations_worth_a_thread = 1 << 22;
    const Index grain =
        std::max((tasks + most_threads - 1) / most_threads, operations_worth_a_thread / operations_each);
    parallel_for(tasks, grain, body);
}

} // namespace sim
