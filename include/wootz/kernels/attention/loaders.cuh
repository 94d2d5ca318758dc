#pragma once

// The loads of the portable attention loop. With `Config::vectors`, Q, K and V are of the tiles'
// type, and their rows are whole aligned vectors. Without, they may have any strides and types.

#include "wootz/kernels/attention/scheduler.cuh"
#include "wootz/tile/block_loader.cuh"

namespace wootz::kernels {

/// Fills a tile whose rows lie anywhere. `offset_of(pass, row)` gives each of a thread's, or
/// `no_row`.
template <class Config, class Source, class Tile, class OffsetOf>
WOOTZ_DEVICE void load_rows(Tile& tile, const HeadArray& array, int first_column, int columns,
                            OffsetOf offset_of) {
  using T = typename Tile::Element;
  constexpr int row_threads = Tile::columns / Tile::vector;
  constexpr int pass_rows = 32 * Config::warps / row_threads;
  const int row = threadIdx.x / row_threads;
  const int column = threadIdx.x % row_threads * Tile::vector;
  const int64 stride = Config::vectors ? 1 : array.column_stride;
  const Source* from = static_cast<const Source*>(array.data) + (first_column + column) * stride;
#pragma unroll
  for (int pass = 0; pass < Tile::rows / pass_rows; ++pass) {
    const int64 offset = offset_of(pass, row + pass * pass_rows);
    const int valid = offset == no_row ? 0 : columns - first_column - column;
    T* to = &tile(row, column, pass * pass_rows);
    if constexpr (Config::vectors) {
      ptx::copy_async_or_zero<16>(to, from + offset, valid > 0);
    } else {
      tile::Vector<T>::gather(from + offset, stride, valid).store_shared(to);
    }
  }
}

/// Finds keys in a sequence's pages.
class PageTable {
 public:
  WOOTZ_DEVICE PageTable(const PortableAttentionParams& params, int batch, int length)
      : params_(params), batch_(batch), length_(length) {}

  /// Negative if the key is past the length or its entry names no page.
  WOOTZ_DEVICE int page_of(int key) const {
    uint32 rest = min(key, length_ - 1);
    const int64 page = read_integer(params_.page_table, batch_, params_.page_size.divide(rest));
    return key < length_ && page >= 0 && page < params_.pages ? static_cast<int>(page) : -1;
  }

  WOOTZ_DEVICE int slot_of(uint32 key) const {
    params_.page_size.divide(key);
    return key;
  }

  /// Whether any used entry is out of range. The whole block calls it.
  WOOTZ_DEVICE bool is_broken() const {
    uint32 rest = length_ + params_.page_size.value - 1;
    const int used = params_.page_size.divide(rest);
    bool is_bad = false;
#pragma unroll 4
    for (int entry = threadIdx.x; entry < used; entry += blockDim.x) {
      const int64 page = read_integer(params_.page_table, batch_, entry);
      is_bad |= page < -1 || page >= params_.pages;
    }
    return __syncthreads_or(is_bad);
  }

 private:
  const PortableAttentionParams& params_;
  int batch_;
  int length_;
};

/// Loads a tile's blocks one after another, each as `key_chunks` chunks of K and then those of V.
template <class Config, class Chunk, int KeyChunks>
class KeyValueLoader {
  static constexpr int threads = 32 * Config::warps;
  static constexpr int pass_rows = threads / (Chunk::columns / Chunk::vector);

 public:
  WOOTZ_DEVICE KeyValueLoader(const PortableAttentionParams& params,
                              const AttentionTile<Config>& tile)
      : params_(params),
        tile_(tile),
        table_(params, tile.batch, tile.length),
        steps_left_(tile.steps) {}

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
  WOOTZ_DEVICE void start_block() {
    begin_ = tile_.next_block().begin;
    if constexpr (Config::is_paged) {
      const int row = threadIdx.x / (threads / pass_rows);
#pragma unroll
      for (int pass = 0; pass < Config::keys / pass_rows; ++pass) {
        pages_[pass] = table_.page_of(begin_ + row + pass * pass_rows);
      }
    }
  }

  template <class Source>
  WOOTZ_DEVICE void load_from(Chunk& to, const HeadArray& array, int column, int columns) const {
    if constexpr (Config::is_paged) {
      load_rows<Config, Source>(to, array, column, columns, [&](int pass, int row) {
        return pages_[pass] < 0
                   ? no_row
                   : array.offset(pages_[pass], tile_.key_head, table_.slot_of(begin_ + row));
      });
    } else {
      const int64 stride = Config::vectors ? 1 : array.column_stride;
      const tile::BlockLoader<Chunk, threads, Source> loader(
          {array.at<Source>(tile_.batch, tile_.key_head, begin_) + column * stride,
           array.row_stride, 0, stride});
      const int rows = tile_.length - begin_;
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
  int begin_;
  int pages_[Config::keys / pass_rows];
};

}  // namespace wootz::kernels
