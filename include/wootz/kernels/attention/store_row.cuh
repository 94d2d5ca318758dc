#pragma once

#include "wootz/tile/mma_tile.cuh"

namespace wootz::kernels {

/// A whole warp writes the first `columns` of a row of an MMATile, times `factor`, straight from
/// registers, or zeros unless it `has_sums`. `Aligned` rows are whole aligned runs of four.
template <bool Aligned, class Out, int Blocks>
WOOTZ_DEVICE void store_row(Out* to, int64 column_stride, int columns,
                            const tile::Pair<float> (&sums)[Blocks], float factor, bool has_sums) {
  using Pair = tile::Pair<Out>;
  const auto pair = [&](int j) {
    return has_sums ? Pair::round(factor * sums[j].x, factor * sums[j].y) : Pair{};
  };
  if constexpr (Aligned && sizeof(Out) == 2) {
    // Neighbours swap pairs, so that each store fills whole sectors.
    const bool is_odd = ptx::lane_index() % 2 != 0;
    const int first = tile::lane_column() + (is_odd ? 6 : 0);
    to += first;
    columns -= first;
    ptx::pin_register(to);  // Or each store would work out its own address.
    ptx::pin_register(columns);
#pragma unroll
    for (int j = 0; j < Blocks; j += 2) {
      const uint32 left = pair(j).bits;
      const uint32 right = pair(j + 1).bits;
      const uint32 other = __shfl_xor_sync(~0U, is_odd ? left : right, 1);
      ptx::store_global_if(8 * j < columns, to + 8 * j, is_odd ? other : left,
                           is_odd ? right : other);
    }
  } else {
    const int first = tile::lane_column();
#pragma unroll
    for (int j = 0; j < Blocks; ++j) {
      const Pair two = pair(j);
      if constexpr (Aligned) {
        ptx::store_global_if(8 * j < columns - first, to + first + 8 * j, two.x, two.y);
      } else {
        Out* at = to + (first + 8 * j) * column_stride;
        if (8 * j < columns - first) at[0] = ptx::round_to<Out>(two.first());
        if (8 * j + 1 < columns - first) at[column_stride] = ptx::round_to<Out>(two.second());
      }
    }
  }
}

}  // namespace wootz::kernels
