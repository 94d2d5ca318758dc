#pragma once

// What the host passes to the attention kernels.

#include "wootz/kernels/attention/dropout.h"
#include "wootz/kernels/attention/score_options.h"
#include "wootz/kernels/attention/visibility.h"
#include "wootz/kernels/loops/scheduler.h"
#include "wootz/kernels/loops/user_values.h"
#include "wootz/ptx/tensor_map.h"

namespace wootz::kernels {

/// An array of (batch or page, head, row, column). Strides count elements. Data may be null.
struct HeadArray {
  void* data;
  int64 batch_stride;
  int64 head_stride;
  int64 row_stride;
  int64 column_stride;

  WOOTZ_HOST_DEVICE int64 offset(int batch, int head, int row, int column = 0) const {
    return batch * batch_stride + head * head_stride + row * row_stride + column * column_stride;
  }

  template <class T>
  WOOTZ_HOST_DEVICE T* at(int batch, int head, int row, int column = 0) const {
    return static_cast<T*>(data) + offset(batch, head, row, column);
  }
};

struct IntegerArray : HeadArray {
  int bytes;
  bool is_signed;
};

/// What an array mask does to a tile's block of keys.
enum class BlockKind : unsigned char { hidden, whole, partial };

/// One of the tiles that packed sequences are cut into.
struct ListedTile {
  int batch;
  int index;  ///< In its sequence.
  Sequence sequence;
  int split;  ///< Of the sequence's keys.
  int splits;
  int first_part;  ///< The row of the partial results for its first query, or -1 without a split.
};

/// A packed query whose keys are split, and the rows of its partial results.
struct SplitQuery {
  int row;
  int first_part;
  int part_step;
  int parts;
};

/// Its `count` tiles follow it, the longest first.
struct TileList {
  uint32 count;
  uint32 claimed_tiles;
  uint32 split_queries;
  Interval queries;  ///< The rows that lie in any sequence.

  WOOTZ_HOST_DEVICE ListedTile* tiles() { return reinterpret_cast<ListedTile*>(this + 1); }
};

/// Each unit, which is some heads of a batch entry, has the same tiles. The work goes through
/// sections of units whose keys fit in L2, and within each from the tiles that take longest.
struct TileOrder {
  uint32 units;
  uint32 unit_tiles;  ///< For packed sequences, the most that there can be.
  uint32 full_sections;
  FastDivisor per_section;
  FastDivisor section_units;
  FastDivisor last_section_units;
  TileList* list;  ///< Of packed sequences.

  struct Turn {
    uint32 unit;
    uint32 rank;
  };

  template <bool IsPacked>
  WOOTZ_HOST_DEVICE uint32 count() const {
    return units * (IsPacked ? list->count : unit_tiles);
  }

  template <bool IsPacked>
  WOOTZ_HOST_DEVICE Turn turn(uint32 index) const {
    uint32 section = 0;
    if constexpr (IsPacked) {
      const uint32 size = section_units.value * list->count;
      section = index / size;
      index -= section * size;
    } else {
      section = per_section.divide(index);
    }
    const uint32 rank =
        section < full_sections ? section_units.divide(index) : last_section_units.divide(index);
    return {section * section_units.value + index, rank};
  }
};

/// How the forward pass divides into tiles. A tile's rows are `pack` query heads of one query after
/// another, and a unit is such a pack of heads. The last rows come first, since under a causal mask
/// they take longest.
struct AttentionSchedule {
  TileOrder order;
  uint32 count;        ///< With the splits and value tiles. For packed sequences, the most.
  FastDivisor splits;  ///< Of the keys, unless the sequences are packed.
  FastDivisor value_tiles;
  FastDivisor sequence_units;
  FastDivisor pack;
  FastDivisor group;
  FastDivisor batch;
  bool shares_mask;  ///< Then the sequences run each head together, so that L2 serves its mask.
  int queries;
  int keys;
  int left;
  int right;
  int least_split_blocks;
  IntegerArray lengths;
  HeadArray kinds;        ///< Of (sequence, unit in it, row tile, block). Null without a mask.
  uint32* claimed_tiles;  ///< Null if blocks take fixed turns.

  template <bool IsPacked>
  WOOTZ_HOST_DEVICE uint32 tile_count() const {
    return IsPacked ? order.count<true>() * value_tiles.value : count;
  }
};

struct Paging {
  HeadArray table;
  FastDivisor page_size;
  int pages;
};

struct MergePart {
  HeadArray values;
  HeadArray lse;
  HeadArray totals;  ///< Null if they are all 1.
};

/// The same for both loops.
struct AttentionParams {
  AttentionSchedule schedule;
  Paging paging;
  HeadArray mask;  ///< Or a boolean one's bits, as in ClassifyParams.
  HeadArray sinks;
  HeadArray out;
  HeadArray lse;
  /// For split keys: a batch for each split, or the rows that a TileList names. Its `lse` lacks the
  /// log of `totals`, which could be lost beside a huge score.
  MergePart parts;
  HeadArray k_scales;
  HeadArray v_scales;
  float v_factor;
  int depth;
  int value_depth;
  ScoreOptions scores;
  Dropout dropout;
  UserValues user;
};

/// Slots past a sequence's length may hold NaN, so with lengths the map slides: its second axis is
/// a window of one box, which the third moves to any row. A sequence's tail, which is less than a
/// box, starts before the window. So it lands at the end of its box, after zeros. The same keeps
/// packed sequences apart.
struct MappedHeads {
  ptx::TensorMap map;
  int batch_step;  ///< Along the map's third axis.
  int head_step;
  int row_step;  ///< 0 unless the map slides.
  int box_rows;
};

struct MappedAttentionParams {
  MappedHeads q, k, v;  ///< The axes of a packed Q are its columns, its heads and its queries.
  AttentionParams attention;
};

struct StridedAttentionParams {
  HeadArray q, k, v;
  AttentionParams attention;
};

struct ClassifyParams {
  HeadArray mask;
  HeadArray kinds;
  /// Unless it is null, it gets a boolean mask's partial blocks, as a word for each 32 keys. Its
  /// rows are whole blocks, and it is broadcast as the mask is.
  HeadArray bits;
  uint32 extents[4];  ///< Of `kinds`. All 0 without a mask.
  FastDivisor pack;
  int queries;
  int keys;
  uint32* claimed_tiles;
};

/// An array of packed rows, of any type.
struct PackedRows {
  HeadArray array;
  int64 heads;
  int columns;
  int bytes;
};

struct ListParams {
  IntegerArray q_offsets;
  IntegerArray kv_offsets;  ///< Null with pages.
  IntegerArray lengths;     ///< With pages.
  int sequences;
  int queries;
  int keys;
  bool cuts_keys;  ///< Else the tiles are of queries, with `pack` rows each.
  int pack;
  FastDivisor tile_rows;
  TileList* list;
  /// Unless 0, tiles are split until each is about this fraction of them all.
  int shares;
  int reach;  ///< The most keys that a tile of queries sees.
  SplitQuery* split_queries;
  PackedRows cleared[2];  ///< Their rows outside every sequence get zeros.
};

inline constexpr int most_merged_parts = 24;

struct MergeParams {
  MergePart parts[most_merged_parts];
  HeadArray out;
  HeadArray lse;
  int count;
  bool is_stacked;  ///< Then all `count` parts are in the first one's arrays, batch after batch.
  int share_bits;   ///< 2^share_bits warps share out the parts of a row.
  int64 batch, heads, queries, columns;
  /// For packed sequences. Then `count` and `queries` are only the most that there can be.
  const TileList* list;
  const SplitQuery* split_queries;
};

inline constexpr int classify_threads = 128;
inline constexpr int list_threads = 1024;
inline constexpr int list_shared_bytes = 4096;
/// Shorter splits cost more than they gain.
inline constexpr int least_split_keys = 256;
/// The most rows whose splits a cluster merges by itself.
inline constexpr int cluster_merge_rows = 16;
inline constexpr int merge_threads = 256;
inline constexpr int merge_columns = 128;  ///< Of a warp.
inline constexpr int merge_shared_bytes = merge_threads * 4 * (merge_columns / 32 + 2);

}  // namespace wootz::kernels
