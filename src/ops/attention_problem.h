#pragma once

#include <vector>

#include "wootz/kernels/attention/dropout.h"
#include "wootz/kernels/attention/score_options.h"
#include "wootz/kernels/attention/visibility.h"
#include "wootz/matmul.h"

namespace wootz::detail {

/// An array of (batch or page, head, row, column). Strides count elements, have any sign, and are 0
/// on broadcast axes, on axes of one element and on those that it lacks. Absent if `data` is null.
struct Heads {
  void* data = nullptr;
  DType dtype = DType::float32;
  std::int64_t batch_stride = 0;
  std::int64_t head_stride = 0;
  std::int64_t row_stride = 0;
  std::int64_t column_stride = 0;

  bool operator==(const Heads&) const = default;
};

inline bool holds_codes(const Heads& array) { return array.dtype == DType::float8_e4m3fn; }

/// A checked call of attention, but for the values of its integer arrays. `out` is not empty and
/// overlaps no input, but `keys` may be 0. Packed sequences share one batch entry, whose rows
/// `queries` and `keys` count, and there may be none of them.
struct AttentionProblem {
  Device device = {};
  std::int64_t batch = 0;
  std::int64_t query_heads = 0;
  std::int64_t key_heads = 0;
  std::int64_t queries = 0;
  std::int64_t keys = 0;  ///< The capacity, with `lengths` or pages.
  int depth = 0;
  int value_depth = 0;
  Heads q = {};  ///< The types of `q`, `k` and `v` may differ.
  Heads k = {};  ///< It and `v` may have 8 bits.
  Heads v = {};
  Heads out = {};
  Heads lse = {};         ///< float32, without columns.
  Heads mask = {};        ///< Boolean or floating; its columns are keys.
  Heads sinks = {};       ///< Floating, with heads alone.
  Heads lengths = {};     ///< Integers, with a batch alone.
  Heads page_table = {};  ///< Integers, with a batch and a column for each page of a sequence.
  Heads q_offsets = {};   ///< Integers, with a batch alone. Only packed sequences have them.
  Heads kv_offsets = {};  ///< Likewise, unless they have pages.
  std::int64_t pages = 0;
  std::int64_t page_size = 0;
  Heads k_scales = {};  ///< float32, with the heads of `k` alone. Likewise for `v`.
  Heads v_scales = {};
  float v_factor = 1.0F;
  bool values_in_keys = false;        ///< Whether `v` is the first columns of `k`.
  kernels::ScoreOptions scores = {};  ///< Its scale includes the factor of `k`.
  kernels::Dropout dropout = {};
  int left = kernels::open_side;  ///< As in a Visibility. A causal mask is folded in.
  int right = kernels::open_side;
  Precision precision = Precision::float32;
  const DeviceFunction* score_mod = nullptr;
  bool batch_invariant = false;

  bool is_packed() const { return q_offsets.data != nullptr; }
  std::int64_t entries() const { return is_packed() ? 1 : batch; }
  std::int64_t group() const { return query_heads / (key_heads > 0 ? key_heads : 1); }
  bool is_paged() const { return page_table.data != nullptr; }
  bool has_mask() const { return mask.data != nullptr; }
  bool adds_mask() const { return has_mask() && mask.dtype != DType::boolean; }
  kernels::Visibility visibility(const kernels::Sequence& sequence) const {
    return {sequence.queries, sequence.keys, left, right};
  }
  /// What plans reckon with, since the host reads no length.
  kernels::Sequence mean_sequence() const {
    const std::int64_t sharers = is_packed() && batch > 0 ? batch : 1;
    return {.queries = static_cast<int>(ceil_div(queries, sharers)),
            .keys = static_cast<int>(kv_offsets.data != nullptr ? ceil_div(keys, sharers) : keys)};
  }
  bool operator==(const AttentionProblem&) const = default;
};

/// A checked backward call. A gradient is absent if it is unwanted or empty, and some are present.
struct AttentionBackwardProblem {
  AttentionProblem forward = {};  ///< Its `out` and `lse` are inputs here, and may be empty.
  Heads d_out = {};
  Heads d_lse = {};
  Heads d_q = {};
  Heads d_k = {};
  Heads d_v = {};
  Heads d_mask = {};  ///< It is summed along the axes whose stride is 0.
  Heads d_sinks = {};
  bool deterministic = false;

  bool operator==(const AttentionBackwardProblem&) const = default;
};

/// A checked call of `merge_attention`, with at least one part. `out` is not empty.
struct MergeProblem {
  struct Part {
    Heads output;
    Heads lse;
  };

  Device device = {};
  std::int64_t batch = 0;
  std::int64_t heads = 0;
  std::int64_t queries = 0;
  std::int64_t value_depth = 0;
  std::vector<Part> parts = {};
  Heads out = {};
  Heads lse = {};  ///< float32. May be absent.
};

}  // namespace wootz::detail
