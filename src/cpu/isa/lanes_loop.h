#pragma once

// The smallest matrices leave most of a vector idle. Here each lane has a matrix of its own, so an
// element of all is one vector, and the product is the same plain loop for every layout.

#include "cpu/isa/epilogue.h"
#include "cpu/isa/pack.h"

namespace wootz::detail::cpu::WOOTZ_ISA {

/// A matrix of vectors. Strides count words.
struct Elements {
  float* data;
  Index row_stride, column_stride;

  WOOTZ_INLINE Elements at(Index row, Index column) const {
    return {data + row * row_stride + column * column_stride, row_stride, column_stride};
  }
};

/// A matrix as few, long lines, which are its rows or its columns.
struct MatrixLines {
  bool are_columns;
  Index count;
  Index length;

  /// `partner` is walked in the same way.
  MatrixLines(const Block& matrix, Index rows, Index columns, const Block& partner = {})
      : are_columns(columns == 1 || (rows > 1 && reads_across_k(matrix))),
        count(are_columns ? columns : rows),
        length(are_columns ? rows : columns) {
    if (!are_joined(matrix) || !are_joined(partner)) return;
    length *= count;
    count = 1;
  }

  /// With the lines as its rows.
  WOOTZ_INLINE Block of(const Block& matrix) const {
    return are_columns ? matrix.transposed() : matrix;
  }

  WOOTZ_INLINE bool are_joined(const Block& matrix) const {
    return of(matrix).row_stride == length * of(matrix).column_stride;
  }

  /// For vectors in the order of the lines.
  WOOTZ_INLINE Elements in(float* memory, Index rows, Index columns) const {
    return are_columns ? Elements{memory, lanes, rows * lanes}
                       : Elements{memory, columns * lanes, lanes};
  }
};

/// Turns a line of each of `count` matrices, `step` apart, into a vector for each element. It may
/// store a square past them. With `is_padded`, it may read a vector past each line.
template <class T>
void spread_line(const T* line, Index stride, Index length, Index step, Index count, bool is_padded,
                 float* target) {
  if (step == 1 || length <= 2 || (stride != 1 && count == lanes)) {
    for (Index i = 0; i < length; ++i)
      store(target + i * lanes, load_some(line + i * stride, step, count));
    return;
  }
  for (Index first = 0; first < length; first += lanes) {
    const Index left = std::min<Index>(length - first, lanes);
    Floats square[lanes];
    const auto read = [&](const auto& load_matrix) __attribute__((always_inline)) {
      const T* source = line + first * stride;
      WOOTZ_UNROLL
      for (int i = 0; i < lanes; ++i, source += step) {
        __builtin_prefetch(source + lanes * step);
        square[i] = load_matrix(source);
      }
    };
    if (count == lanes && (is_padded || left == lanes)) {
      read([](const T* source) { return load(source); });
    } else if (count == lanes) {
      read([=](const T* source) { return load_few(source, left); });
    } else {
      for (Index i = 0; i < lanes; ++i)
        store(target + (first + i) * lanes,
              i < count ? load_some(line + first * stride + i * step, stride, left) : Floats{});
      WOOTZ_UNROLL
      for (int i = 0; i < lanes; ++i) square[i] = load(target + (first + i) * lanes);
    }
    transpose(square);
    WOOTZ_UNROLL
    for (int i = 0; i < lanes; ++i) store(target + (first + i) * lanes, square[i]);
  }
}

/// Spreads the next vector of matrices, of which `left` are still to come.
inline void spread(const Block& matrix, const MatrixLines& lines, Index step, Index left,
                   float* target) {
  const Block block = lines.of(matrix);
  const bool is_padded = lines.count == 1 && step == lines.length && left >= 2 * lanes;
  with_elements(block, [&](const auto* data) {
    for (Index line = 0; line < lines.count; ++line) {
      spread_line(data + line * block.row_stride, block.column_stride, lines.length, step,
                  std::min<Index>(left, lanes), is_padded, target + line * lines.length * lanes);
    }
  });
}

template <int Rows, int Columns>
void multiply_elements(Elements a, Elements b, Index k, Elements results) {
  Floats sums[Rows][Columns] = {};
  for (Index i = 0; i < k; ++i) {
    WOOTZ_UNROLL
    for (int row = 0; row < Rows; ++row) {
      WOOTZ_UNROLL
      for (int column = 0; column < Columns; ++column)
        sums[row][column] += load(a.at(row, i).data) * load(b.at(i, column).data);
    }
  }
  WOOTZ_UNROLL
  for (int row = 0; row < Rows; ++row) {
    WOOTZ_UNROLL
    for (int column = 0; column < Columns; ++column)
      store(results.at(row, column).data, sums[row][column]);
  }
}

inline void multiply_elements(const Tile& tile, Elements a, Elements b, Elements results) {
  constexpr int most_rows = 4;
  constexpr int most_columns = vector_registers / 8;
  for (Index row = 0; row < tile.m; row += most_rows) {
    for (Index column = 0; column < tile.n; column += most_columns) {
      with_constant<most_rows>(tile.m - row, [&](auto rows) {
        with_constant<most_columns>(tile.n - column, [&](auto columns) {
          multiply_elements<decltype(rows)::value, decltype(columns)::value>(
              a.at(row, 0), b.at(0, column), tile.k, results.at(row, column));
        });
      });
    }
  }
}

inline void lanes_loop(const Tile& tile, const Series& series, const Workspace& space) {
  const MatrixLines a(tile.a, tile.m, tile.k);
  const MatrixLines b(tile.b, tile.k, tile.n);
  const MatrixLines out(tile.epilogue.out, tile.m, tile.n, tile.epilogue.c);
  const Accumulators results{space.accumulators.data, lanes};
  for (Index done = 0; done < series.count; done += lanes) {
    const Index left = series.count - done;
    spread(tile.a.moved(done * series.a), a, series.a, left, space.a);
    spread(tile.b.moved(done * series.b), b, series.b, left, space.b);
    multiply_elements(tile, a.in(space.a, tile.m, tile.k), b.in(space.b, tile.k, tile.n),
                      out.in(results.data, tile.m, tile.n));
    for (Index line = 0; line < out.count; ++line) {
      for (Index first = 0; first < out.length; first += strip_rows) {
        // To the epilogue, elements are rows and matrices are columns.
        const auto across = [&](const Block& matrix, Index step) {
          const Block start = out.of(matrix).at(line, first).moved(done * step);
          return Block{start.data, start.dtype, start.column_stride, step};
        };
        Epilogue epilogue = tile.epilogue;
        epilogue.out = across(epilogue.out, series.out);
        epilogue.c = across(epilogue.c, series.c);
        finish(epilogue, results.at(line * out.length + first, 0),
               std::min(strip_rows, out.length - first), std::min<Index>(left, lanes));
      }
    }
  }
}

}  // namespace wootz::detail::cpu::WOOTZ_ISA
