#pragma once

// Tiny matrices take less time to multiply than to find, pack and store. So float32 operands are
// read in place. For the rest, a strip holds several matrices, and each step takes them all at once
// where their rows continue each other.

#include "cpu/isa/epilogue.h"
#include "cpu/isa/pack.h"

namespace wootz::detail::cpu::WOOTZ_ISA {

/// Makes the rows of one matrix lead on into those of the next, if they can.
WOOTZ_INLINE bool stack_rows(Block& matrix, Index rows, Index step) {
  if (rows == 1) matrix.row_stride = step;
  return step == rows * matrix.row_stride;
}

/// Calls `body(first, count)` for all the matrices at once, or else for each.
template <class Body>
WOOTZ_INLINE void each_stack(Index matrices, bool are_stacked, const Body& body) {
  const Index count = are_stacked ? matrices : 1;
  for (Index first = 0; first < matrices; first += count) body(first, count);
}

/// A series of matrices of words, packed or not.
struct WordMatrices {
  float* data;
  Index row_stride, column_stride, step;

  static WordMatrices in_place(const Block& first, Index step) {
    return {static_cast<float*>(first.data), first.row_stride, first.column_stride, step};
  }
  WOOTZ_INLINE WordMatrices at(Index row, Index column) const {
    return {data + row * row_stride + column * column_stride, row_stride, column_stride, step};
  }
};

/// The same register tile of several products. The rows of `b` and `out` are contiguous, and
/// without masks they are whole vectors.
struct SeriesProduct {
  WordMatrices a, b, out;
  Index words, columns, count;
};

/// A row of B whose last vector has only `last` words, with the interface of PackedB.
template <int Vectors>
struct ShortRow {
  const float* data;
  Index last;

  WOOTZ_INLINE Floats vector(int v) const {
    return has_masks && v == Vectors - 1 ? load_few(data + v * lanes, last)
                                         : load(data + v * lanes);
  }
  WOOTZ_INLINE void next_word() {}
};

template <int Rows, int Vectors>
[[gnu::noinline]] void multiply_series(const SeriesProduct& product) {
  constexpr Index ahead = 2;
  auto [a, b, out, words, columns, count] = product;
  const Index last = std::min<Index>(columns - (Vectors - 1) * lanes, lanes);
  for (; count > 0; --count, a.data += a.step, b.data += b.step, out.data += out.step) {
    RegisterTile<Rows, Vectors> tile{};
    for (Index word = 0; word < words; ++word) {
      ShortRow<Vectors> row{b.data + word * b.row_stride, last};
      // Masked loads and stores do not lead the hardware to fetch ahead.
      for (int v = 0; v < Vectors; ++v) __builtin_prefetch(row.data + ahead * b.step + v * lanes);
      const float* column = a.at(0, word).data;
      tile.step(column, row, a.row_stride);
    }
    WOOTZ_UNROLL
    for (int row = 0; row < Rows; ++row) {
      WOOTZ_UNROLL
      for (int v = 0; v < Vectors; ++v) {
        float* const target = out.data + row * out.row_stride + v * lanes;
        __builtin_prefetch(target + ahead * out.step);
        __builtin_prefetch(a.at(row, v * lanes).data + ahead * a.step);
        store_lanes(target, first_lanes(v == Vectors - 1 ? last : lanes),
                    tile.accumulators[row][v]);
      }
    }
  }
}

/// The panels of `b` lie `panel_stride` apart.
inline void multiply_series(const SeriesProduct& product, Index rows, Index panel_stride) {
  constexpr int most_rows = vector_registers / 4;
  constexpr int most_vectors = 2;
  for (Index row = 0; row < rows; row += most_rows) {
    for (Index column = 0; column < product.columns; column += most_vectors * lanes) {
      SeriesProduct part = product;
      part.a = part.a.at(row, 0);
      part.b.data = PackedB{product.b.data, panel_stride}.at(0, column);
      part.out = part.out.at(row, column);
      part.columns -= column;
      with_constant<most_rows>(rows - row, [&](auto height) {
        with_constant<most_vectors>(ceil_div(part.columns, lanes), [&](auto width) {
          multiply_series<decltype(height)::value, decltype(width)::value>(part);
        });
      });
    }
  }
}

inline void series_loop(const Tile& tile, const Series& series, const Workspace& space) {
  const Index words = words_in(tile.k);
  const Index strip = std::min(strip_rows / tile.m, max_block_words / words);
  Block a = tile.a;
  Block b = tile.b;
  Epilogue epilogue = tile.epilogue;
  const bool stacks_a = stack_rows(a, tile.m, series.a);
  const bool stacks_b = tile.k % word_depth == 0 && stack_rows(b, tile.k, series.b);
  const bool stacks_out =
      stack_rows(epilogue.out, tile.m, series.out) && stack_rows(epilogue.c, tile.m, series.c);
  const auto has_vectors = [&](const Block& matrix) {
    return matrix.dtype == DType::float32 && matrix.column_stride == 1 &&
           (has_masks || tile.n % lanes == 0);
  };
  const bool packs_a = a.dtype != DType::float32;
  const bool packs_b = !has_vectors(b);
  const bool finishes = !has_vectors(epilogue.out) || epilogue.c.data != nullptr ||
                        epilogue.alpha != 1.0F || epilogue.activation != Activation::none;
  const PackedB packed = PackedB::in(space.b, space.block_words);
  const Index stride = space.accumulators.stride;
  for (Index done = 0; done < series.count; done += strip) {
    const Index matrices = std::min(strip, series.count - done);
    SeriesProduct product{WordMatrices::in_place(a.moved(done * series.a), series.a),
                          WordMatrices::in_place(b.moved(done * series.b), series.b),
                          WordMatrices::in_place(epilogue.out.moved(done * series.out), series.out),
                          words,
                          tile.n,
                          matrices};
    // Each overwrites the padding that the last one left.
    if (packs_a) {
      product.a = {space.a, packed_a_stride, 1, tile.m * packed_a_stride};
      each_stack(matrices, stacks_a, [&](Index i, Index count) {
        pack_a(a.moved((done + i) * series.a), count * tile.m, tile.k,
               space.a + i * product.a.step);
      });
    }
    if (packs_b) {
      product.b = {space.b, tile_columns, 1, words * tile_columns};
      each_stack(matrices, stacks_b, [&](Index i, Index count) {
        pack_b(b.moved((done + i) * series.b), count * tile.k, tile.n,
               {packed.at(i * words, 0), packed.panel_stride});
      });
    }
    if (finishes) product.out = {space.accumulators.data, stride, 1, tile.m * stride};
    multiply_series(product, tile.m, packs_b ? packed.panel_stride : tile_columns);
    each_stack(finishes ? matrices : 0, stacks_out, [&](Index i, Index count) {
      Epilogue moved = epilogue;
      moved.out = epilogue.out.moved((done + i) * series.out);
      moved.c = epilogue.c.moved((done + i) * series.c);
      finish(moved, space.accumulators.at(i * tile.m, 0), count * tile.m, tile.n);
    });
  }
}

}  // namespace wootz::detail::cpu::WOOTZ_ISA
