#pragma once

// Give a warp the scales of an 8-bit operand, for one step of 128 along K after another. Each is
// loaded well before its step, straight from memory.

#include "wootz/kernels/quantized/params.h"
#include "wootz/tile/mma_tile.cuh"

namespace wootz::kernels {

/// A mere copy would be put off until after the next load, and wait for that one.
WOOTZ_DEVICE float settled(auto scale) { return ptx::to_float(scale) + 0.0F; }

/// For `Count` rows of scales, the same for the four lanes of a quad, which load those of four
/// steps. A load waits behind the stages that are in flight, so it needs that long.
template <class Scale, int Count>
class RowScales {
 public:
  WOOTZ_DEVICE RowScales(const CodedArrays& arrays, const Tile& tile, auto row_at)
      : stride_(arrays.scales.column_stride),
        left_(static_cast<int>(arrays.groups) - tile.k_first - ptx::lane_index() % 4) {
#pragma unroll
    for (int i = 0; i < Count; ++i)
      next_[i] = row_at(i) + (tile.k_first + ptx::lane_index() % 4) * stride_;
    load();
  }

  /// Comes before the steps 0, 4, 8 and so on of the tile.
  WOOTZ_DEVICE void next_four() {
#pragma unroll
    for (int i = 0; i < Count; ++i) current_[i] = settled(later_[i]);
    load();
  }

  WOOTZ_DEVICE float at(int i, int step) const { return __shfl_sync(~0U, current_[i], step, 4); }

 private:
  WOOTZ_DEVICE void load() {
#pragma unroll
    for (int i = 0; i < Count; ++i) {
      if (left_ > 0) later_[i] = *next_[i];
      next_[i] += 4 * stride_;
    }
    left_ -= 4;
  }

  const int64& stride_;
  int left_;  ///< The steps from that of `next_` on.
  const Scale* next_[Count];
  Scale later_[Count] = {};
  float current_[Count];
};

/// For a scale in each of a warp's `Width` columns, of which each lane loads a few.
template <class Scale, int Width>
class ColumnScales {
  static constexpr int count = ceil_div(Width, 32);

 public:
  WOOTZ_DEVICE ColumnScales(const CodedArrays& arrays, const ScaledTile& tile, int right)
      : stride_(arrays.scales.column_stride), left_(tile.steps) {
#pragma unroll
    for (int i = 0; i < count; ++i) {
      const int64 column = min(tile.column + right + 32 * i + ptx::lane_index(), arrays.rows - 1);
      next_[i] = arrays.scales.at<Scale>(tile.b_scales, column, tile.k_first);
    }
  }

  /// Starts to load those of the next step, if the tile has one.
  WOOTZ_DEVICE void load() {
#pragma unroll
    for (int i = 0; i < count; ++i) {
      if (left_ > 0) later_[i] = *next_[i];
      next_[i] += stride_;
    }
    --left_;
  }

  WOOTZ_DEVICE void take_loaded() {
#pragma unroll
    for (int i = 0; i < count; ++i) values_[i] = settled(later_[i]);
  }

  /// Those of this lane's pairs in the blocks with the second index `j`, a constant.
  WOOTZ_DEVICE tile::Pair<float> operator[](int j) const {
    const int lane = j % 4 * 8 + tile::lane_column();
    return {__shfl_sync(~0U, values_[j / 4], lane), __shfl_sync(~0U, values_[j / 4], lane + 1)};
  }

 private:
  const int64& stride_;
  int left_;
  const Scale* next_[count];
  Scale later_[count] = {};
  float values_[count];
};

}  // namespace wootz::kernels
