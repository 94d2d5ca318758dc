#pragma once

#include "wootz/kernels/quantized/pair_decoders.cuh"
#include "wootz/tile/mma_tile.cuh"

namespace wootz::kernels {

/// Gives a warp the decoders of its `Width` columns of B, for one stage of `Depth` after another.
///
/// Scales have rows that TMA cannot address, so they come straight from memory, a span of K ahead.
/// The four lanes of a row share them out: by groups if those lie `AlongK`, and else by rows.
/// Each line that a load touches costs a cycle, so lanes load two groups where they are `Paired`.
template <class Format, class Decoder, int Width, int Depth, bool AlongK, bool Paired>
class TermFeed {
  using Scale = typename Format::Scale;
  using Bias = typename Format::Bias;
  // Of the warp's share of a stage, as it is stored.
  static constexpr int groups = ceil_div(AlongK ? Depth : Width, Format::group);
  static constexpr int run = AlongK && Paired && groups >= 4 ? 2 : 1;
  static constexpr bool has_blocks = Format::group_rows > 1;  // Of rows, which share a scale.
  // From one load of a lane to its next.
  static constexpr int row_step = AlongK ? 8 : 32;
  static constexpr int group_step = AlongK ? 4 * run : 1;
  static constexpr int row_loads = (AlongK ? Width : Depth) / row_step;
  static constexpr int group_loads = ceil_div(groups, group_step);
  static constexpr int span_groups = group_loads * group_step;
  static constexpr uint32 span = AlongK ? span_groups * Format::group : Depth;

 public:
  WOOTZ_DEVICE TermFeed(const CodedTile& tile, int column)
      : weights_(*tile.weights), k_(tile.k_first * Depth % span - Depth) {
    const int64 k = int64{tile.k_first} * Depth / span * span;
    const int64 n = tile.column + column;
    const int64 row = tile::lane_row() + (AlongK ? n : k + 8 * lane_in_quad());
    const int64 group = AlongK ? k / Format::group + run * lane_in_quad() : n / Format::group;
    scales_ = weights_.scales.at<Scale>(tile.matrix_at.b, has_blocks ? 0 : row, group);
    biases_ = weights_.biases.at<Bias>(tile.matrix_at.c, row, group);
    rows_left_ = static_cast<int>(weights_.rows - row);
    groups_left_ = static_cast<int>(weights_.groups - group);
    load();
  }

  WOOTZ_DEVICE void next_stage() {
    k_ = (k_ + Depth) % span;
    if (span > Depth && k_ > 0 && has_begun_) return;
    has_begun_ = true;
    for_each_load([&](int i, int j) {
#pragma unroll
      for (int each = 0; each < run; ++each) {
        prepared_[i][j][each] = Decoder::prepare({scale_runs_[i][j][each], bias_runs_[i][j][each]});
      }
    });
    load();
  }

  /// For a block of 8 rows and a group of the warp's share of the stage. Both are constants.
  WOOTZ_DEVICE Decoder decoder(int row_block, int group) const {
    const int earlier = span > Depth ? k_ / Format::group / run : 0;
    const int lane = AlongK ? earlier + group % group_step / run : row_block % 4;
    auto prepared = prepared_[8 * row_block / row_step][group / group_step][group % run];
#pragma unroll
    for (uint32& word : prepared.values) word = __shfl_sync(~0U, word, lane, 4);
    return Decoder(prepared);
  }

 private:
  /// Neighbours in a row, which one instruction loads. They are taken apart only when they are
  /// used.
  template <class T>
  struct Run {
    static constexpr int bytes = run * sizeof(T);
    using Bits = Choose<bytes == 8, uint64, uint32>;
    using Stored = Choose<bytes == 1, unsigned char, Choose<bytes == 2, uint16, Bits>>;
    Bits bits;

    WOOTZ_DEVICE static Run at(const T* first) { return {*reinterpret_cast<const Stored*>(first)}; }

    WOOTZ_DEVICE T operator[](int index) const {
      const Bits low = bits >> 8 * sizeof(T) * index;
      return reinterpret_cast<const T&>(low);
    }
  };

  WOOTZ_DEVICE static void for_each_load(auto visit) {
#pragma unroll
    for (int index = 0; index < row_loads * group_loads; ++index) {
      visit(index / group_loads, index % group_loads);
    }
  }

  /// Past an edge the earlier ones stay. They meet zeros, or reach no result.
  WOOTZ_DEVICE void load() {
    const auto offset = [](const StridedArray& array, int rows, int later) {
      return (has_blocks ? 0 : rows * array.row_stride) +
             later * (AlongK && Paired ? 1 : array.column_stride);
    };
    for_each_load([&](int i, int j) {
      const int rows = i * row_step;
      const int later = j * group_step;
      if (rows >= rows_left_ || later >= groups_left_) return;
      const uint32 block =
          static_cast<uint32>(weights_.rows - rows_left_ + rows) / Format::group_rows;
      const Scale* scales = scales_ + (has_blocks ? block * weights_.scales.row_stride : 0);
      scale_runs_[i][j] = Run<Scale>::at(scales + offset(weights_.scales, rows, later));
      if constexpr (Format::has_bias)
        bias_runs_[i][j] = Run<Bias>::at(biases_ + offset(weights_.biases, rows, later));
    });
    constexpr int rows = AlongK ? 0 : span;
    constexpr int later = AlongK ? span_groups : 0;
    scales_ += offset(weights_.scales, rows, later);
    biases_ += offset(weights_.biases, rows, later);
    rows_left_ -= rows;
    groups_left_ -= later;
  }

  const CodedArrays& weights_;
  uint32 k_;  ///< Of the stage, within its span.
  bool has_begun_ = false;
  // From this lane's first terms in the next span on.
  const Scale* scales_;
  const Bias* biases_;
  int rows_left_;
  int groups_left_;
  Run<Scale> scale_runs_[row_loads][group_loads] = {};
  Run<Bias> bias_runs_[row_loads][group_loads] = {};
  typename Decoder::Prepared prepared_[row_loads][group_loads][run];
};

}  // namespace wootz::kernels
