#pragma once

#include "wootz/kernels/attention/scheduler.cuh"

namespace wootz::kernels {

/// Finds keys in a sequence's pages. `Config` names the type of a `PageEntry`.
template <class Config>
class PageTable {
 public:
  using Entry = typename Config::PageEntry;

  WOOTZ_DEVICE PageTable(const Paging& paging, const AttentionPlace& place)
      : paging_(paging),
        entries_(paging.table.at<Entry>(place.batch, 0, 0)),
        length_(place.sequence.keys) {}

  /// Starts reading a key's entry. Nothing waits for it before `page_in`.
  WOOTZ_DEVICE Entry entry_of(int key) const { return key < length_ ? read(index_of(key)) : 0; }

  /// Negative if the key is past the length or its entry names no page.
  WOOTZ_DEVICE int page_in(Entry entry, int key) const {
    return key < length_ && names_page(entry) ? static_cast<int>(entry) : -1;
  }

  /// Keys past the end count as the last.
  WOOTZ_DEVICE bool is_absent(int key) const {
    return is_gap(entry_of(max(min(key, length_ - 1), 0)));
  }

  WOOTZ_DEVICE int slot_of(uint32 key) const {
    paging_.page_size.divide(key);
    return key;
  }

  /// Notes in a tile whether its entries have gaps from `first_key` on, or any is out of range.
  /// `Warps` warps share them out, which are one or a warpgroup.
  template <int Warps>
  WOOTZ_DEVICE void survey(AttentionTile<Config>& tile, int first_key) const {
    constexpr int batch = Warps > 1 ? 8 : 4;
    constexpr int threads = 32 * Warps;
    if (tile.owned_begin >= tile.owned_end) return;
    const int last = index_of(tile.owned_end - 1);
    const int first_seen = index_of(first_key);
    bool has_gaps = false;
    bool is_broken = false;
#pragma unroll 1
    for (int first = index_of(tile.owned_begin); first <= last; first += threads * batch) {
      const int own = first + threadIdx.x % threads;
      Entry entries[batch];
#pragma unroll
      for (int i = 0; i < batch; ++i) entries[i] = read(min(own + threads * i, last));
#pragma unroll
      for (int i = 0; i < batch; ++i) {
        has_gaps |= is_gap(entries[i]) && own + threads * i >= first_seen;
        is_broken |= !is_gap(entries[i]) && !names_page(entries[i]);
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

  WOOTZ_DEVICE Entry read(int index) const { return entries_[index * paging_.table.column_stride]; }

  WOOTZ_DEVICE static bool is_gap(Entry entry) { return Entry(-1) < 1 && entry == Entry(-1); }

  /// A negative one becomes too large.
  WOOTZ_DEVICE bool names_page(Entry entry) const {
    return static_cast<Choose<sizeof(Entry) == 8, uint64, uint32>>(entry) < uint32(paging_.pages);
  }

  const Paging& paging_;
  const Entry* entries_;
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
  PageTable<Config> table_;
  int row_;
  int steps_left_;
  int page_;
  int slot_;  ///< In the page or, without pages, the block's first key.
  KeyBlock next_;
  typename Config::PageEntry next_entry_;
};

}  // namespace wootz::kernels
