#include "gemm.hpp"

#include "../maths/multiply.hpp"

#include <algorithm>
#include <cmath>

namespace sim {
namespace {

// Column-major [rows, columns] is row-major [columns, rows]. A batch that repeats one matrix is
// given as that one.
Tensor as_stored(const Matrices& matrices, Index rows, Index columns, Index batches) {
    if (matrices.transposed)
        std::swap(rows, columns);
    return {matrices.type,
            {matrices.batch_stride == 0 ? 1 : batches, columns, rows},
            {matrices.batch_stride, matrices.leading_dimension, 1},
            const_cast<void*>(matrices.data)};
}

template <class Number> class Operand {
  public:
    Operand(const Matrices& matrices, Index rows, Index columns, Index batches)
        : stored(as_stored(matrices, rows, columns, batches)), values(stored), transposed(matrices.transposed) {}

    Factor<Number> matrix(Index batch) const {
        const Index size = stored.lens[1] * stored.lens[2];
        return {values.data() + batch % stored.lens[0] * size, stored.lens[2], transposed};
    }

  private:
    Tensor stored;
    Dense<Number> values;
    bool transposed;
};

// Rounds to the nearest float16 with no branch, so that a loop over it is vectorised.
float to_half_precision(float value) {
    constexpr float smallest_normal = 0x1p-14F, overflow = 65520;
    const float power = __builtin_bit_cast(float, __builtin_bit_cast(int, value) & 0x7F800000);
    // A sum with this keeps only the bits that a float16 of the value's size has.
    const float shifter = std::max(power, smallest_normal) * 0x1.8p13F;
    return std::abs(value) < overflow ? value + shifter - shifter : value * INFINITY;
}

// No BLAS rounds each running sum to float16, which a card does when that is the compute type.
template <class Number>
void multiply_in_half(Index rows, Index columns, Index depth, Factor<Number> left, Factor<Number> right, Number* zeros,
                      Index result_stride) {
    const auto at = [](const Factor<Number>& factor, Index row, Index column) {
        return factor.data[factor.transposed ? column * factor.row_stride + row : row * factor.row_stride + column];
    };
    std::vector<float> line(columns);
    for (Index step = 0; step < depth; ++step) {
        for (Index column = 0; column < columns; ++column)
            line[column] = at(right, step, column);
        for (Index row = 0; row < rows; ++row) {
            const float scale = at(left, row, step);
            Number* sums = zeros + row * result_stride;
            for (Index column = 0; column < columns; ++column)
                sums[column] = to_half_precision(sums[column] + scale * line[column]);
        }
    }
}

// In row-major terms the result is the transpose, so the factors change places.
template <class Number> void add_products(const Gemm& gemm, Number* zeros) {
    const Index m = gemm.m, n = gemm.n, k = gemm.k;
    const Operand<Number> a(gemm.a, m, k, gemm.batches), b(gemm.b, k, n, gemm.batches);
    const auto product = gemm.compute_type == Type::float16 ? multiply_in_half<Number> : multiply<Number>;
    for (Index batch = 0; batch < gemm.batches; ++batch)
        product(n, m, k, b.matrix(batch), a.matrix(batch), zeros + batch * n * m, m);
}

template <class Number> void run_in(const Gemm& gemm) {
    const auto scalar = [&](const void* value) {
        return read<Number>({gemm.compute_type, {1}, {1}, const_cast<void*>(value)})[0];
    };
    const Number alpha = scalar(gemm.alpha), beta = scalar(gemm.beta);
    const auto every_batch = [&](const Matrices& matrices) {
        Tensor tensor = as_stored(matrices, gemm.m, gemm.n, gemm.batches);
        tensor.lens[0] = gemm.batches;
        return tensor;
    };
    const Tensor d = every_batch(gemm.d);
    std::vector<Number> result(d.elements());
    // An operand whose factor is zero is not read, so its NaNs do not reach the result.
    if (alpha != 0 && gemm.k > 0) {
        add_products(gemm, result.data());
        for (Number& value : result)
            value *= alpha;
    }
    if (beta != 0) {
        const Dense<Number> c(every_batch(gemm.c));
        for (std::size_t i = 0; i < result.size(); ++i)
            result[i] += beta * c.data()[i];
    }
    write(d, result.data());
}

} // namespace

void run(const Gemm& gemm) {
    if (gemm.m == 0 || gemm.n == 0 || gemm.batches == 0)
        return;
    // A double holds every sum of int8 products exactly.
    if (gemm.compute_type == Type::float64 || gemm.compute_type == Type::int32)
        run_in<double>(gemm);
    else
        run_in<float>(gemm);
}

} // namespace sim
