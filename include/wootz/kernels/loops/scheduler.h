#pragma once

#include "wootz/ptx/types.h"

namespace wootz::kernels {

/// Division of numbers below 2^31 by a divisor that is known before the launch.
struct FastDivisor {
  uint32 value = 1;
  uint32 shift = 31;
  uint32 multiplier = 1U << 31;

  WOOTZ_HOST_DEVICE static constexpr FastDivisor of(uint32 value) {
    uint32 shift = 31;
    while (uint64{1} << (shift - 31) < value) ++shift;
    return {value, shift, static_cast<uint32>(ceil_div<uint64>(uint64{1} << shift, value))};
  }

  /// Returns the quotient, and leaves the remainder in `number`.
  WOOTZ_HOST_DEVICE constexpr uint32 divide(uint32& number) const {
    const auto quotient = static_cast<uint32>(uint64{number} * multiplier >> shift);
    number -= quotient * value;
    return quotient;
  }
};

/// Which matrix of each operand, in units of that operand's own batch stride.
struct BatchPosition {
  int64 a, b, c, out;
};

/// Any number of batch axes, mapped to one coordinate per operand. That keeps broadcast and
/// strided batches within the three axes of a tensor map.
struct BatchAxes {
  struct Axis {
    uint64 extent;
    BatchPosition step;
  };

  int rank;
  Axis axes[14];  ///< Innermost first.

  WOOTZ_HOST_DEVICE constexpr BatchPosition locate(uint64 index) const {
    BatchPosition at{0, 0, 0, 0};
    for (int axis = 0; index != 0; ++axis) {
      const uint64 outer = axis + 1 < rank ? index / axes[axis].extent : 0;
      const auto count = static_cast<int64>(index - outer * axes[axis].extent);
      const BatchPosition& step = axes[axis].step;
      at = {at.a + count * step.a, at.b + count * step.b, at.c + count * step.c,
            at.out + count * step.out};
      index = outer;
    }
    return at;
  }
};

/// The blocks of a cluster take neighbouring tiles. Both extents are powers of two, and a block's
/// rank counts down the rows first.
struct ClusterShape {
  uint32 row_bits = 0;
  uint32 column_bits = 0;

  WOOTZ_HOST_DEVICE constexpr uint32 rows() const { return 1U << row_bits; }
  WOOTZ_HOST_DEVICE constexpr uint32 columns() const { return 1U << column_bits; }
  WOOTZ_HOST_DEVICE constexpr uint32 bits() const { return row_bits + column_bits; }
  WOOTZ_HOST_DEVICE constexpr uint32 blocks() const { return 1U << bits(); }
  WOOTZ_HOST_DEVICE constexpr uint32 row_of(uint32 block) const { return block & (rows() - 1); }
  WOOTZ_HOST_DEVICE constexpr uint32 column_of(uint32 block) const {
    return block >> row_bits & (columns() - 1);
  }
};

/// One unit of work. It may stick out of the matrix, and in a cluster it may lie wholly outside.
struct Tile {
  int64 row;
  int64 column;
  BatchPosition batch;
  uint32 matrix;
  uint32 part;  ///< Counts the splits of all matrices.
  int k_first;
  int steps;  ///< At least one, unless a scheduler that reads tables wants the tile skipped.
  // The elements along K that the steps divide up, as far as the operands have them.
  int64 k_begin = 0;
  int64 k_end = ~uint64{} >> 1;
  int used_rows = 1024;  ///< A scheduler that knows the later rows to be padding may say so.

  /// Which of the problem's K steps is the tile's `step`.
  WOOTZ_HOST_DEVICE constexpr int k_step(int step) const { return k_first + step; }
};

/// What a DenseScheduler covers.
struct DenseWork {
  int64 rows;
  int64 columns;
  int64 matrices;
  int tile_rows;
  int tile_columns;
  int k_steps = 1;
  int splits = 1;  ///< At most `k_steps`.
  int band = 1;    ///< Its width, in clusters.
  ClusterShape cluster = {};
  bool across = false;  ///< Bands are of columns instead of rows.

  WOOTZ_HOST_DEVICE constexpr int64 cluster_rows() const {
    return ceil_div<int64>(rows, tile_rows << cluster.row_bits);
  }
  WOOTZ_HOST_DEVICE constexpr int64 cluster_columns() const {
    return ceil_div<int64>(columns, tile_columns << cluster.column_bits);
  }
  /// Must be below 2^31.
  WOOTZ_HOST_DEVICE constexpr int64 tiles() const {
    return cluster_rows() * cluster_columns() * matrices * splits << cluster.bits();
  }
};

/// Every tile of every matrix. Tiles are walked across narrow bands, and the bands to and fro, so
/// that the tiles in flight form a near square whose operands stay in L2.
class DenseScheduler {
 public:
  static constexpr bool reads_tables = false;
  static constexpr bool skips_tiles = false;
  static constexpr bool has_clusters = true;
  static constexpr bool needs_whole_warp = false;

  WOOTZ_HOST_DEVICE constexpr DenseScheduler(const DenseWork& work, const BatchAxes& batch)
      : cluster_(work.cluster),
        count_(static_cast<uint32>(work.tiles())),
        tile_rows_(work.tile_rows),
        tile_columns_(work.tile_columns),
        across_(work.across),
        length_(static_cast<uint32>(work.across ? work.cluster_rows() : work.cluster_columns())),
        split_steps_(work.k_steps / work.splits),
        longer_splits_(work.k_steps % work.splits),
        splits_(FastDivisor::of(work.splits)),
        batch_(batch) {
    const auto rows =
        static_cast<uint32>(work.across ? work.cluster_columns() : work.cluster_rows());
    const uint32 band = rows < static_cast<uint32>(work.band) ? rows : work.band;
    full_bands_ = rows / band;
    per_part_ = FastDivisor::of(rows * length_);
    per_band_ = FastDivisor::of(band * length_);
    band_width_ = FastDivisor::of(band);
    last_band_width_ = FastDivisor::of(rows % band == 0 ? band : rows % band);
  }

  WOOTZ_HOST_DEVICE constexpr uint32 tile_count() const { return count_; }
  WOOTZ_HOST_DEVICE constexpr ClusterShape cluster() const { return cluster_; }

  /// Block `b` of a grid takes indices b, b + blocks, and so on below the count.
  WOOTZ_HOST_DEVICE constexpr Tile tile(uint32 index) const {
    uint32 rest = index >> cluster_.bits();
    const uint32 part = per_part_.divide(rest);
    const uint32 band = per_band_.divide(rest);
    uint32 along = band < full_bands_ ? band_width_.divide(rest) : last_band_width_.divide(rest);
    if (band % 2 == 1) along = length_ - 1 - along;
    const uint32 within = band * band_width_.value + rest;
    const uint32 row = across_ ? along : within;
    const uint32 column = across_ ? within : along;

    uint32 split = part;
    const uint32 matrix = splits_.divide(split);
    const bool is_longer = split < longer_splits_;
    return {
        .row = int64{row << cluster_.row_bits | cluster_.row_of(index)} * tile_rows_,
        .column = int64{column << cluster_.column_bits | cluster_.column_of(index)} * tile_columns_,
        .batch = batch_.locate(matrix),
        .matrix = matrix,
        .part = part,
        .k_first = static_cast<int>(split * split_steps_ + (is_longer ? split : longer_splits_)),
        .steps = static_cast<int>(split_steps_ + (is_longer ? 1 : 0))};
  }

 private:
  ClusterShape cluster_;
  uint32 count_;
  uint32 tile_rows_;
  uint32 tile_columns_;
  bool across_;
  uint32 length_;  ///< Of a band, in clusters.
  uint32 full_bands_ = 0;
  uint32 split_steps_;
  uint32 longer_splits_;
  FastDivisor splits_;
  FastDivisor per_part_;
  FastDivisor per_band_;
  FastDivisor band_width_;
  FastDivisor last_band_width_;
  BatchAxes batch_;
};

}  // namespace wootz::kernels
