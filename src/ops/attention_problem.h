#pragma once

#include <vector>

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
};

/// A window's side that hides nothing. Any other is clipped to lie between this and its negative.
inline constexpr std::int64_t open_side = std::int64_t{1} << 40;

/// A checked call of `scaled_dot_product_attention`, but for the values of its integer arrays.
/// `out` is not empty and overlaps no input, but `keys` may be 0.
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
  Heads k = {};
  Heads v = {};
  Heads out = {};
  Heads lse = {};         ///< float32, without columns.
  Heads mask = {};        ///< Boolean or floating; its columns are keys.
  Heads sinks = {};       ///< Floating, with heads alone.
  Heads lengths = {};     ///< Integers, with a batch alone.
  Heads page_table = {};  ///< Integers, with a batch and a column for each page of a sequence.
  std::int64_t pages = 0;
  std::int64_t page_size = 0;
  float scale = 1.0F;
  float softcap = 0.0F;  ///< 0 if there is none.
  /// The query at position p sees the keys from p - left to p + right. A causal mask is folded in.
  std::int64_t left = open_side;
  std::int64_t right = open_side;
  Precision precision = Precision::float32;
  const DeviceFunction* score_mod = nullptr;

  std::int64_t group() const { return query_heads / key_heads; }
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
