#pragma once

#include "wootz/kernels/activations.cuh"
#include "wootz/kernels/stores.cuh"

namespace wootz::kernels {

/// How C is read. `pairs` are aligned neighbours in a row, and a `bias` is one such row for all.
enum class Addend { none, strided, pairs, bias };

/// out = activation(alpha * sum + beta * c)
template <class OutType, bool HasAlpha, class CType, Addend Reading, Activation Function>
struct Fusion {
  using Out = OutType;
  using C = CType;
  static constexpr Addend addend = Reading;

  WOOTZ_DEVICE static float apply(float sum, float c, const OutputParams& output) {
    const float scaled = HasAlpha ? output.alpha * sum : sum;
    return activate<Function>(addend == Addend::none ? scaled : fmaf(output.beta, c, scaled));
  }
};

/// Turns one warp's sums into stored values, on both GPU paths.
template <class MMA, class Fused, class Store>
class Epilogue {
  using Sums = typename MMA::Sums;
  using C = typename Fused::C;

 public:
  using Params = EpilogueParams;
  using Staging = typename Store::Staging;

  WOOTZ_DEVICE Epilogue(const Params& params, const MMA& mma, Staging& staging)
      : output_(params.output), mma_(mma), store_(params, staging) {}

  /// Work that hides behind the products of a K step.
  WOOTZ_DEVICE void overlap(const Tile& tile, int step) {
    store_.advance();
    if constexpr (Fused::addend == Addend::pairs || Fused::addend == Addend::bias) {
      // Early enough to arrive, and late enough not to be evicted.
      if (step == max(tile.k_begin, tile.k_end - 8)) prefetch_c(origin(tile, tile.batch.c));
    }
  }

  WOOTZ_DEVICE void finish_tile(const Tile& tile, Sums& sums) {
    if (output_.parts.data != nullptr) {
      return store_pairs<MMA, float>(sums, output_.parts, output_, origin(tile, tile.part));
    }
    store_.flush();
    fuse(sums, origin(tile, tile.batch.c));
    store_.put(sums, origin(tile, tile.batch.out));
  }

  WOOTZ_DEVICE void close() { store_.close(); }

 private:
  WOOTZ_DEVICE WarpOrigin origin(const Tile& tile, int64 batch) const {
    return {batch, tile.row + mma_.row(), tile.column + mma_.column()};
  }

  WOOTZ_DEVICE void prefetch_c(const WarpOrigin& at) const {
    constexpr int line = 128 / sizeof(C);
    constexpr int row_lines = ceil_div(Sums::columns, line);
    constexpr int lines = row_lines * (Fused::addend == Addend::bias ? 1 : Sums::rows);
#pragma unroll 1
    for (int index = ptx::lane_index(); index < lines; index += 32) {
      const int i = index / row_lines;
      const int64 row = at.row + i / 16 * MMA::strip_pitch + i % 16;
      const int64 column = at.column + index % row_lines * line;
      if (row < output_.rows && column < output_.columns) {
        ptx::prefetch_to_l2(output_.c.at<C>(at.batch, row, column));
      }
    }
  }

  WOOTZ_DEVICE void fuse(Sums& sums, const WarpOrigin& at) const {
    const int columns = valid_count(output_.columns, at.column, 1024) - tile::lane_column();
    sums.for_each_block([&](int i, int j) {
      // Rows past the edge read the last one, whose values they never store.
      const int64 row = at.row + i / 2 * MMA::strip_pitch + i % 2 * 8 + tile::lane_row();
      const tile::Pair<float> c =
          read_c({at.batch, min(row, output_.rows - 1), at.column}, 8 * j, columns - 8 * j);
      tile::Pair<float>& pair = sums.pairs[i][j];
      pair = {Fused::apply(pair.x, c.x, output_), Fused::apply(pair.y, c.y, output_)};
    });
  }

  /// This lane's pair in the block that is `offset` columns from `at`, with `valid` columns left.
  WOOTZ_DEVICE tile::Pair<float> read_c(const WarpOrigin& at, int offset, int valid) const {
    const int64 column = at.column + tile::lane_column();
    if constexpr (Fused::addend == Addend::none) {
      return {};
    } else if constexpr (Fused::addend == Addend::strided) {
      const int64 stride = output_.c.column_stride;
      const C* from = output_.c.at<C>(at.batch, at.row, column) + offset * stride;
      return {ptx::to_float(valid > 0 ? from[0] : C{}),
              ptx::to_float(valid > 1 ? from[stride] : C{})};
    } else {
      const int64 row = Fused::addend == Addend::bias ? 0 : at.row;
      const C* from = with_unit_columns(output_.c).at<C>(at.batch, row, column) + offset;
      const auto pair = valid > 0 ? *reinterpret_cast<const tile::Pair<C>*>(from) : tile::Pair<C>{};
      return {pair.first(), pair.second()};
    }
  }

  const OutputParams& output_;
  MMA mma_;
  Store store_;
};

}  // namespace wootz::kernels
