#pragma once

// A warp's part of a block of an array mask. `start` runs before the block's product, and `apply`
// after it. Both get the block's first key, and `row_of(i)`, where this lane's row i begins.

#include "wootz/kernels/attention/params.h"
#include "wootz/tile/online_softmax.cuh"

namespace wootz::kernels {

/// For a boolean mask, which ClassifyBlocks has packed into bits. Reading its bytes would touch a
/// cache line for every row of every pair of columns.
template <class Config, class Scores>
class MaskBits {
 public:
  using Element = uint32;

  WOOTZ_DEVICE void start(const AttentionParams& params, int begin, auto row_of) {
#pragma unroll
    for (int i = 0; Config::has_spare_registers && i < Scores::rows / 8; ++i)
      rows_[i] = read(params, begin, row_of(i));
  }

  WOOTZ_DEVICE void apply(Scores& scores, const AttentionParams& params, int begin,
                          auto row_of) const {
#pragma unroll
    for (int i = 0; i < Scores::rows / 8; ++i) {
      const Row row = Config::has_spare_registers ? rows_[i] : read(params, begin, row_of(i));
#pragma unroll
      for (int j = 0; j < Scores::columns / 8; ++j) {
        const uint32 own = row.words[j / 4] >> tile::lane_column();
        if ((own >> 8 * (j % 4) & 1) == 0) scores.pairs[i][j].x = tile::minus_infinity();
        if ((own >> 8 * (j % 4) & 2) == 0) scores.pairs[i][j].y = tile::minus_infinity();
      }
      // The compiler moves no load past this, so that it cannot fill the registers with them.
      if (!Config::has_spare_registers) __syncwarp();
    }
  }

 private:
  struct Row {
    uint32 words[ceil_div(Scores::columns, 32)];
  };

  WOOTZ_DEVICE static Row read(const AttentionParams& params, int begin, const uint32* from) {
    static_assert(Scores::columns % 32 == 0);
    Row row;
    ptx::load_once<Scores::columns / 32>(row.words, from + begin / 32 * params.mask.column_stride);
    return row;
  }

  Row rows_[Scores::rows / 8];
};

/// For an additive mask of `Config::Mask`, whose rows may be aligned `mask_pairs`.
template <class Config, class Scores>
class MaskTerms {
 public:
  using Element = typename Config::Mask;

  WOOTZ_DEVICE void start(const AttentionParams& params, int begin, auto row_of) {
    if constexpr (loads_early)
      read(params, begin, row_of, [&](int i, int j, Pair pair) { pairs_[i][j] = pair; });
  }

  WOOTZ_DEVICE void apply(Scores& scores, const AttentionParams& params, int begin,
                          auto row_of) const {
    const auto add = [&](int i, int j, Pair pair) {
      tile::Pair<float>& sums = scores.pairs[i][j];
      sums = {sums.x + pair.first(), sums.y + pair.second()};
    };
    if constexpr (loads_early) {
      Scores::for_each_block([&](int i, int j) { add(i, j, pairs_[i][j]); });
    } else {
      read(params, begin, row_of, add);
    }
  }

 private:
  using Pair = tile::Pair<Element>;
  /// Whether a block fits in spare registers, so that it can load beside the product.
  static constexpr bool loads_early =
      Config::mask_pairs && sizeof(Element) < 4 && Config::has_spare_registers;

  WOOTZ_DEVICE static Pair join(Element x, Element y) {
    if constexpr (sizeof(Element) == 2) {
      return {x.bits | uint32{y.bits} << 16};
    } else {
      return {x, y};
    }
  }

  /// Calls `use(i, j, pair)` for each of this lane's pairs.
  WOOTZ_DEVICE static void read(const AttentionParams& params, int begin, auto row_of, auto use) {
    const int key = begin + tile::lane_column();
    int left = params.schedule.keys - key;
    ptx::pin_register(left);
    const int64 stride = Config::mask_pairs ? 1 : params.mask.column_stride;
#pragma unroll
    for (int i = 0; i < Scores::rows / 8; ++i) {
      const Element* from = row_of(i) + key * stride;
#pragma unroll
      for (int j = 0; j < Scores::columns / 8; ++j, from += 8 * stride) {
        // The compiler moves no load past this, so that it cannot fill the registers with them.
        if (!loads_early && j % 8 == 0) __syncwarp();
        Pair pair{};
        if constexpr (Config::mask_pairs) {
          if (8 * j < left) pair = *reinterpret_cast<const Pair*>(from);
        } else {
          pair =
              join(8 * j < left ? from[0] : Element{}, 8 * j + 1 < left ? from[stride] : Element{});
        }
        use(i, j, pair);
      }
    }
  }

  Pair pairs_[Scores::rows / 8][Scores::columns / 8];
};

}  // namespace wootz::kernels
