#pragma once

// The loads of the portable attention loop. With `Config::vectors`, Q, K and V are of the tiles'
// type, and their rows are whole aligned vectors. Without, they may have any strides and types.

#include "wootz/kernels/attention/page_table.cuh"
#include "wootz/tile/block_loader.cuh"

namespace wootz::kernels {

/// Fills a tile whose rows lie anywhere. Each lane finds one of the rows that its warp copies.
template <class Config, class Tile>
class ScatteredRows {
  using T = typename Tile::Element;
  static constexpr int row_threads = Tile::columns / Tile::vector;
  static constexpr int warp_rows = 32 / row_threads;
  static constexpr int pass_rows = warp_rows * Config::warps;
  static constexpr int passes = Tile::rows / pass_rows;
  static constexpr int unrolled = Config::vectors ? passes : 1;
  static_assert(passes * warp_rows <= 32);

 public:
  WOOTZ_DEVICE static int lane_row() {
    const int lane = ptx::lane_index();
    return lane / warp_rows % passes * pass_rows + threadIdx.x / 32 * warp_rows + lane % warp_rows;
  }

  /// `lane_offset` is that row's, or `no_row`.
  template <class Source>
  WOOTZ_DEVICE static void load(Tile& tile, const HeadArray& array, int64 lane_offset,
                                int first_column, int columns) {
    const int row = threadIdx.x / row_threads;
    const int column = threadIdx.x % row_threads * Tile::vector;
    const int64 stride = Config::vectors ? 1 : array.column_stride;
    const Source* from = static_cast<const Source*>(array.data) + (first_column + column) * stride;
#pragma unroll unrolled
    for (int pass = 0; pass < passes; ++pass) {
      const int64 offset = __shfl_sync(~0U, lane_offset, pass * warp_rows + row % warp_rows);
      const int valid = offset == no_row ? 0 : columns - first_column - column;
      T* to = &tile(row, column, pass * pass_rows);
      if constexpr (Config::vectors) {
        ptx::copy_async_or_zero<16>(to, from + offset, valid > 0);
      } else {
        tile::Vector<T>::gather(from + offset, stride, valid).store_shared(to);
      }
    }
  }
};

/// Loads a tile's blocks one after another, each as `key_chunks` chunks of K and then those of V.
template <class Config, class Chunk, int KeyChunks>
class KeyValueLoader {
  static constexpr int threads = 32 * Config::warps;
  using Rows = ScatteredRows<Config, Chunk>;

 public:
  WOOTZ_DEVICE KeyValueLoader(const PortableAttentionParams& params,
                              const AttentionTile<Config>& tile)
      : params_(params),
        tile_(tile),
        table_(params.attention.paging, tile),
        steps_left_(tile.steps) {
    if constexpr (Config::is_paged) look_ahead();
  }

  WOOTZ_DEVICE void load(Chunk& to, int chunk) {
    if (chunk == 0) --steps_left_;
    if (steps_left_ < 0) return;
    if (chunk == 0) start_block();
    const AttentionParams& attention = params_.attention;
    if (chunk < KeyChunks) {
      load_from<typename Config::K>(to, params_.k, chunk * Config::width, attention.depth);
    } else {
      const int column =
          tile_.value_tile * Config::value_depth + (chunk - KeyChunks) * Config::width;
      load_from<typename Config::V>(to, params_.v, column, attention.value_depth);
    }
  }

 private:
  /// A block's entry of the page table is read while the block before it loads.
  WOOTZ_DEVICE void look_ahead() {
    if (steps_left_ == 0) return;
    next_key_ = tile_.next_block().begin + Rows::lane_row();
    next_entry_ = table_.entry_of(next_key_);
  }

  WOOTZ_DEVICE void start_block() {
    if constexpr (Config::is_paged) {
      page_ = table_.page_in(next_entry_, next_key_);
      first_row_ = table_.slot_of(next_key_);
      look_ahead();
    } else {
      first_row_ = tile_.next_block().begin;
    }
  }

  template <class Source>
  WOOTZ_DEVICE void load_from(Chunk& to, const HeadArray& array, int column, int columns) const {
    if constexpr (Config::is_paged) {
      const int64 offset = page_ < 0 ? no_row : array.offset(page_, tile_.key_head, first_row_);
      Rows::template load<Source>(to, array, offset, column, columns);
    } else {
      const int64 stride = Config::vectors ? 1 : array.column_stride;
      const int row = first_row_ + (Config::is_packed ? tile_.sequence.first_key : 0);
      const tile::BlockLoader<Chunk, threads, Source> loader(
          {array.at<Source>(tile_.batch, tile_.key_head, row) + column * stride, array.row_stride,
           0, stride});
      const int rows = tile_.sequence.keys - first_row_;
      if constexpr (Config::vectors) {
        loader.load_vectors(to, rows, columns - column);
      } else {
        loader.load_elements(to, rows, columns - column);
      }
    }
  }

  const PortableAttentionParams& params_;
  AttentionTile<Config> tile_;
  PageTable table_;
  int steps_left_;
  int first_row_;  ///< Of the block or, with pages, this lane's row in its page.
  int page_;
  int next_key_;
  uint64 next_entry_;
};

}  // namespace wootz::kernels
