#pragma once

#include "wootz/kernels/loops/parts.cuh"
#include "wootz/kernels/loops/warp_origin.cuh"
#include "wootz/kernels/quantized/scale_feeds.cuh"

namespace wootz::kernels {

/// What the scales of B differ by, apart from blocks of 128 x 128.
enum class ColumnScaling { none, once, each_step };

/// The K step of two 8-bit operands. Tensor cores sum those with few bits, so each step starts from
/// zero, and is added to the accumulators with its scales. To leave registers for both, a warp
/// takes its share in pieces, each the product of a `Piece`. On Hopper, one warpgroup adds while
/// another multiplies.
template <class MMA, class Piece, class ScaleA, class ScaleB, ColumnScaling Columns>
class ScaledStep : public StepDefaults {
 public:
  using Product = MMA;
  using Accumulators = typename MMA::Accumulators;
  static constexpr bool finishes_stages = true;
  // The wait for a stage then hides among the additions of the step before.
  static constexpr int unrolled_steps = 4;

 private:
  using Sums = typename Piece::Accumulators;
  static constexpr int strips = Accumulators::rows / Sums::rows;
  static constexpr int chunks = Accumulators::columns / Sums::columns;
  static constexpr int pieces = strips * chunks;
  static_assert(128 % Sums::columns == 0);

 public:
  WOOTZ_DEVICE ScaledStep(const MMA& mma, const ScaledTile& tile)
      : mma_(mma),
        rows_(tile.operands->a, tile,
              [&](int i) {
                return tile.row_scales<ScaleA>(mma.row() + block_row<MMA>(i) + tile::lane_row());
              }),
        blocks_(tile.operands->b, tile,
                [&](int chunk) {
                  return tile.block_scales<ScaleB>(mma.column() + chunk * Sums::columns);
                }),
        columns_(tile.operands->b, tile, mma.column()) {
    accumulators_.fill(0.0F);
    if constexpr (Columns != ColumnScaling::none) columns_.load();
    find_scales(0);
  }

  template <class TileA, class TileB>
  WOOTZ_DEVICE void multiply(const TileA& a, const TileB& b, int step, int /*depth*/,
                             int /*columns*/) {
    if constexpr (Columns == ColumnScaling::each_step) {
      columns_.take_loaded();
      columns_.load();
    }
#pragma unroll
    for (int piece = 0; piece < pieces; ++piece) {
      Sums sums;
      start_piece(sums, a, b, piece / chunks, piece % chunks);
      const tile::RowValues<Sums::rows> scales = scales_[piece];
      if (piece == pieces - 1) find_scales(step + 1);  // In its shadow.
      mma_.template wait<0>(sums);
      add(sums, scales, piece / chunks * Sums::rows / 8, piece % chunks * Sums::columns / 8);
    }
  }

  WOOTZ_DEVICE Accumulators& finish() {
    if constexpr (Columns == ColumnScaling::once) {
      columns_.take_loaded();
      scale_columns(accumulators_, 0);
    }
    return accumulators_;
  }

 private:
  WOOTZ_DEVICE void find_scales(int step) {
    constexpr bool has_blocks = Columns == ColumnScaling::none;
    if (step % 4 == 0) {
      rows_.next_four();
      if constexpr (has_blocks) blocks_.next_four();
    }
    float rows[Accumulators::rows / 8];
    float blocks[chunks];
#pragma unroll
    for (int i = 0; i < Accumulators::rows / 8; ++i) rows[i] = rows_.at(i, step);
#pragma unroll
    for (int i = 0; i < chunks; ++i) blocks[i] = has_blocks ? blocks_.at(i, step) : 1.0F;
    constexpr int piece_rows = Sums::rows / 8;
#pragma unroll
    for (int i = 0; i < pieces * piece_rows; ++i) {
      const int piece = i / piece_rows;
      scales_[piece].values[i % piece_rows] =
          rows[piece / chunks * piece_rows + i % piece_rows] * blocks[piece % chunks];
    }
  }

  template <class TileA, class TileB>
  WOOTZ_DEVICE void start_piece(Sums& sums, const TileA& a, const TileB& b, int strip,
                                int chunk) const {
    if constexpr (is_same<Piece, MMA>) {
      mma_.multiply(sums, a, b, false);
    } else {
      const Piece piece(0);
      piece.multiply(
          sums,
          reinterpret_cast<const typename Piece::A&>(a.panel[0][mma_.group_row() + 64 * strip]),
          reinterpret_cast<const typename Piece::B&>(b.panel[0][chunk * Sums::columns]), false);
    }
  }

  WOOTZ_DEVICE void add(Sums& sums, const tile::RowValues<Sums::rows>& scales, int first_i,
                        int first_j) {
    if constexpr (Columns == ColumnScaling::each_step) scale_columns(sums, first_j);
    sums.for_each_block([&](int i, int j) {
      tile::Pair<float>& pair = accumulators_.pairs[first_i + i][first_j + j];
      pair = {fmaf(sums.pairs[i][j].x, scales.values[i], pair.x),
              fmaf(sums.pairs[i][j].y, scales.values[i], pair.y)};
      // Or the next piece would start first, in registers that are not there.
      ptx::pin_register(pair.x);
      ptx::pin_register(pair.y);
    });
  }

  template <class Values>
  WOOTZ_DEVICE void scale_columns(Values& values, int first_j) const {
#pragma unroll
    for (int j = 0; j < Values::columns / 8; ++j) {
      const tile::Pair<float> scales = columns_[first_j + j];
#pragma unroll
      for (auto& row : values.pairs) row[j] = {row[j].x * scales.x, row[j].y * scales.y};
    }
  }

  MMA mma_;
  RowScales<ScaleA, Accumulators::rows / 8> rows_;
  RowScales<ScaleB, chunks> blocks_;
  ColumnScales<ScaleB, Accumulators::columns> columns_;
  tile::RowValues<Sums::rows> scales_[pieces];  ///< Of the next step.
  Accumulators accumulators_;
};

}  // namespace wootz::kernels
