#pragma once

// Give a warp the scales of an 8-bit operand, for one step of 128 along K after another. Each is
// loaded well before its step, straight from memory.

#include "wootz/kernels/quantized/params.h"
#include "wootz/tile/mma_tile.cuh"

namespace wootz::kernels {

/// For `Count` rows of scales, the same for the four lanes of a quad, which load those of four
/// steps. A load waits behind the stages that are in flight, so it needs that long.
template <class Scale, int Count>
class RowScales {
 public:
  WOOTZ_DEVICE RowScales(const CodedArrays& arrays, const Tile& tile, auto row_at)
      : arrays_(arrays), step_(tile.k_first - 1) {
#pragma unroll
    for (int i = 0; i < Count; ++i) rows_[i] = row_at(i);
    load(tile.k_first);
  }

  WOOTZ_DEVICE void next_step() {
    if (++step_ % 4 != 0 && has_begun_) return;
    has_begun_ = true;
    // A mere copy would be put off, and wait for the load.
#pragma unroll
    for (int i = 0; i < Count; ++i) current_[i] = ptx::to_float(later_[i]) + 0.0F;
    load(step_ + 4);
  }

  WOOTZ_DEVICE float operator[](int i) const { return __shfl_sync(~0U, current_[i], step_, 4); }

 private:
  WOOTZ_DEVICE void load(uint32 step) {
    const uint32 group = min(step / 4 * 4 + ptx::lane_index() % 4, uint32(arrays_.groups - 1));
    const int64 offset = group * arrays_.scales.column_stride;
#pragma unroll
    for (int i = 0; i < Count; ++i) later_[i] = rows_[i][offset];
  }

  const CodedArrays& arrays_;
  uint32 step_;
  bool has_begun_ = false;
  const Scale* rows_[Count];
  Scale later_[Count];
  float current_[Count];
};

/// For a scale in each of a warp's `Width` columns, of which each lane loads a few.
template <class Scale, int Width>
class ColumnScales {
  static constexpr int count = ceil_div(Width, 32);

 public:
  WOOTZ_DEVICE ColumnScales(const CodedArrays& arrays, int64 matrix, int64 column)
      : arrays_(arrays), matrix_(matrix), column_(column + ptx::lane_index()) {}

  WOOTZ_DEVICE void load(int step) {
#pragma unroll
    for (int i = 0; i < count; ++i) {
      values_[i] = ptx::to_float(
          *arrays_.scales.at<Scale>(matrix_, min(column_ + 32 * i, arrays_.rows - 1), step));
    }
  }

  /// Those of this lane's pairs in the blocks with the second index `j`, a constant.
  WOOTZ_DEVICE tile::Pair<float> operator[](int j) const {
    const int lane = j % 4 * 8 + tile::lane_column();
    return {__shfl_sync(~0U, values_[j / 4], lane), __shfl_sync(~0U, values_[j / 4], lane + 1)};
  }

 private:
  const CodedArrays& arrays_;
  int64 matrix_;
  int64 column_;
  float values_[count];
};

}  // namespace wootz::kernels
