#pragma once

#include "wootz/kernels/attention/page_table.cuh"
#include "wootz/kernels/attention/scattered_rows.cuh"
#include "wootz/tile/block_loader.cuh"

namespace wootz::kernels {

/// Loads a tile's blocks for the portable loop, each as `KeyChunks` chunks of K and then those of
/// V. With `Config::vectors`, K and V have one type, and suit the `Vectors` of ScatteredRows.
template <class Config, class Chunk, int KeyChunks>
class KeyValueLoader {
  template <class Source>
  using Rows = ScatteredRows<Chunk, Config::warps, Source, Config::vectors>;
  using KeyCopies = Rows<typename Config::K>;

 public:
  WOOTZ_DEVICE KeyValueLoader(const StridedAttentionParams& params,
                              const AttentionTile<Config>& tile)
      : params_(params),
        rows_(params.attention.paging, tile, KeyCopies::lane_row()),
        value_tile_(tile.value_tile),
        steps_left_(tile.steps) {}

  WOOTZ_DEVICE void load(Chunk& to, int chunk) {
    if (chunk == 0) --steps_left_;
    if (steps_left_ < 0) return;
    if (chunk == 0) rows_.next_block();
    const AttentionParams& attention = params_.attention;
    if (chunk < KeyChunks) {
      load_from<typename Config::K>(to, params_.k, chunk * Config::width, attention.depth);
    } else {
      const int column = value_tile_ * Config::value_depth + (chunk - KeyChunks) * Config::width;
      load_from<typename Config::V>(to, params_.v, column, attention.value_depth);
    }
  }

  /// Call it after this thread's own copies have landed, and before the block's barrier.
  WOOTZ_DEVICE static void landed(Chunk& chunk) { KeyCopies::widen(chunk); }

 private:
  template <class Source>
  WOOTZ_DEVICE void load_from(Chunk& to, const HeadArray& array, int column, int columns) const {
    if constexpr (Config::is_paged || Config::widens || Config::shares_stages) {
      Rows<Source>::load(to, array, rows_.offset(array), column, columns);
    } else {
      const int64 stride = Config::vectors ? 1 : array.column_stride;
      const Source* const first = static_cast<Source*>(array.data) + rows_.block_offset(array);
      const tile::BlockLoader<Chunk, 32 * Config::warps, Source> loader(
          {first + column * stride, array.row_stride, 0, stride});
      if constexpr (Config::vectors) {
        loader.load_vectors(to, rows_.rows_left(), columns - column);
      } else {
        loader.load_elements(to, rows_.rows_left(), columns - column);
      }
    }
  }

  const StridedAttentionParams& params_;
  KeyRows<Config> rows_;
  int value_tile_;
  int steps_left_;
};

}  // namespace wootz::kernels
