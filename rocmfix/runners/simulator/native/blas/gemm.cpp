#include "gemm.hpp"

#include "../maths/multiply.hpp"

#include <algorithm>
#include <cmath>
#include <optional>
#include <span>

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

// A part of one matrix of the result, small enough for the cache. Rows and columns are those of row-major terms.
struct Tile {
    static constexpr Index most_rows = 256, most_columns = 1024;

    Index batch, row, column, rows, columns;

    Tensor in(const Matrices& matrices) const {
        Tensor part{matrices.type, {rows, columns}, {matrices.leading_dimension, 1}, const_cast<void*>(matrices.data)};
        part.data = part.at(batch * matrices.batch_stride + row * matrices.leading_dimension + column);
        return part;
    }
};

std::vector<Tile> tiles_of(const Gemm& gemm) {
    std::vector<Tile> tiles;
    for (Index batch = 0; batch < gemm.batches; ++batch)
        for (Index row = 0; row < gemm.n; row += Tile::most_rows)
            for (Index column = 0; column < gemm.m; column += Tile::most_columns)
                tiles.push_back({batch, row, column, std::min(Tile::most_rows, gemm.n - row),
                                 std::min(Tile::most_columns, gemm.m - column)});
    return tiles;
}

template <class Number> Factor<Number> from(Factor<Number> factor, Index row, Index column) {
    factor.data += factor.transposed ? column * factor.row_stride + row : row * factor.row_stride + column;
    return factor;
}

template <class Number> void run_in(const Gemm& gemm) {
    const auto scalar = [&](const void* value) {
        return read<Number>({gemm.compute_type, {1}, {1}, const_cast<void*>(value)})[0];
    };
    const Number alpha = scalar(gemm.alpha), beta = scalar(gemm.beta);
    // An operand whose factor is zero is not read, so its NaNs do not reach the result.
    std::optional<Operand<Number>> a, b;
    if (alpha != 0 && gemm.k > 0) {
        a.emplace(gemm.a, gemm.m, gemm.k, gemm.batches);
        b.emplace(gemm.b, gemm.k, gemm.n, gemm.batches);
    }
    const auto product = gemm.compute_type == Type::float16 ? multiply_in_half<Number> : multiply<Number>;
    const std::vector<Tile> tiles = tiles_of(gemm);
    share_products(tiles.size(), tiles[0].rows * tiles[0].columns * (gemm.k + 1), [&](Index first, Index last) {
        std::vector<Number> result;
        for (const Tile& tile : std::span(tiles).subspan(first, last - first)) {
            result.assign(tile.rows * tile.columns, 0);
            if (a) {
                // In row-major terms the result is the transpose, so the factors change places.
                product(tile.rows, tile.columns, gemm.k, from(b->matrix(tile.batch), tile.row, 0),
                        from(a->matrix(tile.batch), 0, tile.column), result.data(), tile.columns);
                for (Number& value : result)
                    value *= alpha;
            }
            if (beta != 0) {
                const Dense<Number> c(tile.in(gemm.c));
                for (std::size_t i = 0; i < result.size(); ++i)
                    result[i] += beta * c.data()[i];
            }
            write(tile.in(gemm.d), result.data());
        }
    });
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
