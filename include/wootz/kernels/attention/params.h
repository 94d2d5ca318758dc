#pragma once

// What the host passes to the attention kernels.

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

/// How the work divides into tiles. A tile's rows are `pack` query heads of one query after
/// another, and a unit is such a pack of heads in one sequence. Tiles go through sections of units
/// whose keys fit in L2, and within each from the last rows, which under a causal mask take
/// longest.
struct AttentionSchedule {
  uint32 count;
  uint32 row_tiles;
  uint32 full_sections;
  FastDivisor splits;  ///< Of the keys.
  FastDivisor value_tiles;
  FastDivisor per_section;
  FastDivisor section_units;
  FastDivisor last_section_units;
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

  WOOTZ_HOST_DEVICE Visibility visibility(int length) const {
    return {queries, length, left, right};
  }
};

struct Paging {
  IntegerArray table;
  FastDivisor page_size;
  int pages;
};

/// The same for both loops.
struct AttentionParams {
  AttentionSchedule schedule;
  Paging paging;
  HeadArray mask;
  HeadArray sinks;
  /// If the keys are split, these three hold a batch for each split, and `lse` lacks the log of
  /// `totals`, which could be lost beside a huge score.
  HeadArray out;
  HeadArray lse;
  HeadArray totals;
  int depth;
  int value_depth;
  ScoreOptions scores;
  UserValues user;
};

/// Slots past a sequence's length may hold NaN, so with lengths the map slides: its second axis is
/// a window of one box, which the third moves to any row. A sequence's tail, which is less than a
/// box, starts before the window. So it lands at the end of its box, after zeros.
struct MappedHeads {
  ptx::TensorMap map;
  int batch_step;  ///< Along the map's third axis.
  int head_step;
  int row_step;  ///< 0 unless the map slides.
  int box_rows;
};

struct HopperAttentionParams {
  MappedHeads q, k, v;
  AttentionParams attention;
};

struct PortableAttentionParams {
  HeadArray q, k, v;
  AttentionParams attention;
};

struct ClassifyParams {
  AttentionSchedule schedule;
  HeadArray mask;
  uint32 extents[4];  ///< Of `kinds`. All 0 without a mask.
};

struct MergePart {
  HeadArray values;
  HeadArray lse;
  HeadArray totals;  ///< Null if they are all 1.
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
};

inline constexpr int classify_threads = 128;
inline constexpr int merge_threads = 256;
inline constexpr int merge_columns = 128;  ///< Of a warp.
inline constexpr int merge_shared_bytes = merge_threads * 4 * (merge_columns / 32 + 2);

}  // namespace wootz::kernels
