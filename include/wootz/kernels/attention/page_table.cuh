#pragma once

#include "wootz/kernels/attention/scheduler.cuh"

namespace wootz::kernels {

/// Finds keys in a sequence's pages.
class PageTable {
 public:
  WOOTZ_DEVICE PageTable(const Paging& paging, const AttentionPlace& place)
      : paging_(paging), batch_(place.batch), length_(place.sequence.keys) {}

  /// Starts reading a key's entry. Nothing waits for it before `page_in`.
  WOOTZ_DEVICE uint64 entry_of(int key) const { return key < length_ ? read(index_of(key)) : 0; }

  /// Negative if the key is past the length or its entry names no page.
  WOOTZ_DEVICE int page_in(uint64 entry, int key) const {
    const int64 page = value_of(entry);
    return key < length_ && page >= 0 && page < paging_.pages ? static_cast<int>(page) : -1;
  }

  /// Keys past the end count as the last.
  WOOTZ_DEVICE bool is_absent(int key) const {
    return value_of(entry_of(max(min(key, length_ - 1), 0))) == -1;
  }

  WOOTZ_DEVICE int slot_of(uint32 key) const {
    paging_.page_size.divide(key);
    return key;
  }

  /// Notes in a tile that has taken no step whether its entries have gaps, or are out of range.
  /// `Warps` warps share them out, which are one or a warpgroup.
  template <int Warps, class Config>
  WOOTZ_DEVICE void survey(AttentionTile<Config>& tile) const {
    constexpr int batch = Warps > 1 ? 8 : 4;
    constexpr int threads = 32 * Warps;
    if (tile.owned_begin >= tile.owned_end) return;
    const int last = index_of(tile.owned_end - 1);
    const int first_seen = index_of(tile.first_key());
    bool has_gaps = false;
    bool is_broken = false;
#pragma unroll 1
    for (int first = index_of(tile.owned_begin); first <= last; first += threads * batch) {
      const int own = first + threadIdx.x % threads;
      uint64 entries[batch];
#pragma unroll
      for (int i = 0; i < batch; ++i) entries[i] = read(min(own + threads * i, last));
#pragma unroll
      for (int i = 0; i < batch; ++i) {
        const int64 page = value_of(entries[i]);
        has_gaps |= page == -1 && own + threads * i >= first_seen;
        is_broken |= page < -1 || page >= paging_.pages;
      }
    }
    const auto any = [](bool holds) {
      return Warps > 1 ? ptx::any_in_warpgroup(survey_barrier, holds) : __any_sync(~0U, holds) != 0;
    };
    tile.has_gaps = any(has_gaps);
    tile.is_broken = any(is_broken);
  }

 private:
  static constexpr int survey_barrier = 7;  ///< Beyond those of any warpgroup.

  WOOTZ_DEVICE int index_of(uint32 key) const { return paging_.page_size.divide(key); }

  WOOTZ_DEVICE uint64 read(int index) const {
    const IntegerArray& table = paging_.table;
    return read_bits(table.data, table.bytes, table.offset(batch_, 0, 0, index));
  }

  WOOTZ_DEVICE int64 value_of(uint64 entry) const {
    return integer_of(entry, paging_.table.bytes, paging_.table.is_signed);
  }

  const Paging& paging_;
  int batch_;
  int length_;
};

/// Walks over a tile's blocks, and finds one row of each in K or V. A block's entry of the page
/// table is read while the block before it loads.
template <class Config>
class KeyRows {
 public:
  WOOTZ_DEVICE KeyRows(const Paging& paging, const AttentionTile<Config>& tile, int row)
      : tile_(tile), table_(paging, tile), row_(row), steps_left_(tile.steps) {
    if constexpr (Config::is_paged) look_ahead();
  }

  WOOTZ_DEVICE KeyBlock next_block() {
    if constexpr (!Config::is_paged) {
      const KeyBlock block = tile_.next_block();
      slot_ = block.begin;
      return block;
    }
    const KeyBlock block = next_;
    page_ = table_.page_in(next_entry_, block.begin + row_);
    slot_ = table_.slot_of(block.begin + row_);
    look_ahead();
    return block;
  }

  /// Without pages, of the block's first row.
  WOOTZ_DEVICE int64 block_offset(const HeadArray& array) const {
    const int first = Config::is_packed ? tile_.sequence.first_key : 0;
    return array.offset(tile_.batch, tile_.key_head, first + slot_);
  }

  /// Without pages, from the block's first row to the sequence's end.
  WOOTZ_DEVICE int rows_left() const { return tile_.sequence.keys - slot_; }

  /// Of its row, or `no_row`.
  WOOTZ_DEVICE int64 offset(const HeadArray& array) const {
    if constexpr (Config::is_paged)
      return page_ < 0 ? no_row : array.offset(page_, tile_.key_head, slot_);
    return row_ < rows_left() ? block_offset(array) + row_ * array.row_stride : no_row;
  }

 private:
  WOOTZ_DEVICE void look_ahead() {
    if (steps_left_-- <= 0) return;
    next_ = tile_.next_block();
    next_entry_ = table_.entry_of(next_.begin + row_);
  }

  AttentionTile<Config> tile_;
  PageTable table_;
  int row_;
  int steps_left_;
  int page_;
  int slot_;  ///< In the page or, without pages, the block's first key.
  KeyBlock next_;
  uint64 next_entry_;
};

}  // namespace wootz::kernels
