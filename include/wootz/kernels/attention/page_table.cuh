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

  WOOTZ_DEVICE bool is_bad(uint64 entry, int key) const {
    return key < length_ && (value_of(entry) < -1 || value_of(entry) >= paging_.pages);
  }

  WOOTZ_DEVICE int slot_of(uint32 key) const {
    paging_.page_size.divide(key);
    return key;
  }

  struct Survey {
    bool has_gaps;
    bool is_broken;
  };

  /// Looks for entries of -1, and others out of range, among some keys'. Whole warps call it.
  WOOTZ_DEVICE Survey survey(int begin, int end) const {
    constexpr int batch = 4;
    if (begin >= end) return {};
    const int last = index_of(end - 1);
    Survey found{};
#pragma unroll 1
    for (int first = index_of(begin); first <= last; first += 32 * batch) {
      uint64 entries[batch];
#pragma unroll
      for (int i = 0; i < batch; ++i)
        entries[i] = read(min(first + 32 * i + ptx::lane_index(), last));
#pragma unroll
      for (const uint64 entry : entries) {
        found.has_gaps |= value_of(entry) == -1;
        found.is_broken |= is_bad(entry, begin);
      }
    }
    return {__any_sync(~0U, found.has_gaps) != 0, __any_sync(~0U, found.is_broken) != 0};
  }

 private:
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

}  // namespace wootz::kernels
