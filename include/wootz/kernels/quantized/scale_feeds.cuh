#pragma once

// Give a warp the scales of an 8-bit operand, for one step of 128 along K after another. Each is
// loaded well before its step, straight from memory.

#include "wootz/kernels/quantized/params.h"
#include "wootz/tile/mma_tile.cuh"

namespace wootz::kernels {

/// For `Count` rows of scales, the same for the four lanes of a quad. Each lane loads one scale, so
/// together they have those of a span of steps.
template <class Scale, int Count>
class RowScales {
  static constexpr uint32 span = 4 / Count;
  static_assert(span * Count == 4);

 public:
  WOOTZ_DEVICE RowScales(const CodedArrays& arrays, const Tile& tile, auto row_at)
      : arrays_(arrays), step_(tile.k_first - 1), row_(row_at(ptx::lane_index() % Count)) {
    load(tile.k_first);
  }

  WOOTZ_DEVICE void next_step() {
    if (++step_ % span != 0 && has_begun_) return;
    has_begun_ = true;
    current_ =
        ptx::to_float(later_) + 0.0F;  // A mere copy would be put off, and wait for the load.
    load(step_ + span);
  }

  WOOTZ_DEVICE float operator[](int i) const {
    return __shfl_sync(~0U, current_, step_ % span * Count + i, 4);
  }

 private:
  WOOTZ_DEVICE void load(uint32 step) {
    const uint32 group = step / span * span + ptx::lane_index() % 4 / Count;
    later_ = row_[min(group, uint32(arrays_.groups - 1)) * arrays_.scales.column_stride];
  }

  const CodedArrays& arrays_;
  uint32 step_;
  const Scale* row_;
  bool has_begun_ = false;
  Scale later_;
  float current_;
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
