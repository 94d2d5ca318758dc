#pragma once

#include "wootz/kernels/attention/sequences.cuh"
#include "wootz/kernels/loops/live_steps.cuh"

namespace wootz::kernels {

/// Where a tile's rows and results are, and all else that its products need to know.
struct AttentionPlace {
  int batch;
  int head;  ///< The first of its pack.
  int key_head;
  int row;
  int split;
  int first_part;  ///< As in a ListedTile.
  int value_tile;
  Sequence sequence;  ///< Unless `Config::is_packed`, only its `keys` are read.
  int steps;
  int tail_begin;  ///< If `Config::shifts_tail`, the keys from here on lie `tail_shift` columns
                   ///< later.
  int tail_shift;
  bool is_broken;  ///< Whether the page table names a page that does not exist.
  bool has_gaps;   ///< Whether it may hide any of the tile's keys.

  template <class Config>
  WOOTZ_DEVICE Visibility visibility(const AttentionSchedule& schedule) const {
    return {Config::is_packed ? sequence.queries : schedule.queries, sequence.keys, schedule.left,
            schedule.right};
  }

  /// The row of Q and of the results.
  template <class Config>
  WOOTZ_DEVICE int row_of(int query) const {
    return Config::is_packed ? sequence.first_query + query : query;
  }

  struct Row {
    int query;  ///< May be past the last.
    int head;
  };

  template <bool Packs>
  WOOTZ_DEVICE Row locate(const AttentionSchedule& schedule, int tile_row) const {
    if constexpr (!Packs) return {row + tile_row, head};
    uint32 rest = row + tile_row;
    const int query = schedule.pack.divide(rest);
    return {query, head + static_cast<int>(rest)};
  }
};

struct KeyBlock {
  int begin;
  bool is_partial;  ///< Whether the array mask must be applied.
  bool is_cut;      ///< Whether the window or the length hides anything.
};

/// Some rows, and the blocks of keys that any of them sees. Whole warps make and use it.
/// `Config` gives the `rows` and `keys` of a tile, and whether it `packs` heads, `has_mask`,
/// `is_packed`, and whether it `writes_parts` or has its splits in a `cluster`.
template <class Config>
class AttentionTile : public AttentionPlace {
 public:
  WOOTZ_DEVICE AttentionTile(const AttentionSchedule& schedule, uint32 index) {
    const uint32 parts = schedule.splits.value * schedule.value_tiles.value;
    uint32 rest = index;
    split = value_tile = tail_begin = tail_shift = 0;
    is_broken = has_gaps = false;
    int splits = schedule.splits.value;
    if (parts > 1) {
      uint32 outer = schedule.splits.divide(rest);
      split = rest;
      rest = schedule.value_tiles.divide(outer);
      value_tile = outer;
    }
    auto [unit, rank] = schedule.order.turn<Config::is_packed>(rest);
    int row_tile = schedule.order.unit_tiles - 1 - rank;
    if constexpr (Config::is_packed) {
      const ListedTile listed = listed_tile(schedule.order, rank);
      batch = listed.batch;
      row_tile = listed.index;
      sequence = listed.sequence;
      if constexpr (Config::writes_parts) {
        split = listed.split;
        splits = listed.splits;
        first_part = listed.first_part;
      }
    } else {
      if (Config::has_mask && schedule.shares_mask) {
        uint32 entry = unit;
        unit = schedule.batch.divide(entry);
        batch = entry;
      } else {
        batch = schedule.sequence_units.divide(unit);
      }
      sequence.keys = sequence_length(schedule.lengths, batch, schedule.keys);
    }
    head = unit * schedule.pack.value;
    row = row_tile * Config::rows;
    uint32 query_head = head;
    key_head = schedule.group.divide(query_head);

    find_blocks(schedule, splits);
    if constexpr (Config::has_mask) {
      kinds_ = schedule.kinds.at<BlockKind>(batch, unit, row_tile, first_block_);
      int live = 0;
#pragma unroll 2
      for (int block = ptx::lane_index(); block < blocks_; block += 32) live += kind(block) != 0;
      steps = __reduce_add_sync(~0U, live);
    }
  }

  /// Call it once for each step.
  WOOTZ_DEVICE KeyBlock next_block() {
    KeyBlock block{};
    if constexpr (Config::has_mask) {
      const LiveStep step = live_.next(blocks_, [&](int index) { return kind(index); });
      block = {(first_block_ + step.k) * Config::keys, step.word == uint32(BlockKind::partial)};
    } else {
      block.begin = first_block_++ * Config::keys;
    }
    block.is_cut = block.begin < all_see_.begin || block.begin + Config::keys > all_see_.end;
    return block;
  }

  /// Of its first block, before any step.
  WOOTZ_DEVICE int first_key() const { return first_block_ * Config::keys; }

  /// Makes a tile without steps take one in which it sees nothing.
  WOOTZ_DEVICE void take_a_step() {
    if (steps > 0) return;
    steps = 1;
    sequence.keys = all_see_.end = first_block_ = 0;
  }

  /// A range around its blocks. Those of a tile's splits cover the whole sequence.
  int owned_begin = 0;
  int owned_end;

 private:
  WOOTZ_DEVICE void find_blocks(const AttentionSchedule& schedule, int splits) {
    const int last = locate<Config::packs>(schedule, Config::rows - 1).query;
    const Visibility seen = visibility<Config>(schedule);
    const Interval queries{locate<Config::packs>(schedule, 0).query, min(last + 1, seen.queries)};
    all_see_ = seen.keys_of_all(queries);
    const Interval blocks = seen.keys_of_any(queries).blocks(Config::keys);
    first_block_ = blocks.begin;
    blocks_ = blocks.end - blocks.begin;
    owned_end = sequence.keys;
    if ((Config::writes_parts || Config::cluster > 1) && splits > 1) {
      uint32 rest = blocks_ + splits - 1;
      const int share = Config::is_packed
                            ? rest / splits
                            : max(int(schedule.splits.divide(rest)), schedule.least_split_blocks);
      const int before = min(split * share, blocks_);
      first_block_ += before;
      if (split > 0) owned_begin = first_block_ * Config::keys;
      if (before + share < blocks_) owned_end = (first_block_ + share) * Config::keys;
      blocks_ = min(share, blocks_ - before);
    }
    steps = blocks_;
  }

  WOOTZ_DEVICE uint32 kind(int block) const { return static_cast<uint32>(kinds_[block]); }

  int first_block_;
  int blocks_;
  Interval all_see_;
  const BlockKind* kinds_;
  LiveSteps live_;
};

}  // namespace wootz::kernels
