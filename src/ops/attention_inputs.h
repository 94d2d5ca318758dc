#pragma once

// The checks that attention's forward and backward calls share.

#include "ops/attention_problem.h"
#include "ops/checks.h"
#include "wootz/attention.h"

namespace wootz::detail {

/// What each axis of an array is to attention.
using HeadAxes = std::initializer_list<std::int64_t Heads::*>;
inline constexpr HeadAxes batched_axes{&Heads::batch_stride, &Heads::head_stride,
                                       &Heads::row_stride, &Heads::column_stride};
inline constexpr HeadAxes lse_axes{&Heads::batch_stride, &Heads::head_stride, &Heads::row_stride};

/// Broadcasts the view to `axes`.
Heads as_heads(const ConstView& view, HeadAxes axes = batched_axes);

template <class AnyView>
Heads as_heads(const std::optional<AnyView>& view, HeadAxes axes = batched_axes) {
  return view ? as_heads(*view, axes) : Heads{};
}

void check_lse_type(const Checks& checks, const Argument& lse);

/// Of a result, which is batched or packed.
Dims lse_shape(const Dims& result);

/// Checks the inputs of a call as it is made. `offsets` is null unless the sequences are packed.
class AttentionInputs {
 public:
  AttentionInputs(const ConstView& q, const ConstView& k, const ConstView& v,
                  const AttentionOffsets* offsets, const AttentionOptions& options);

  Dims result_shape() const;
  /// Of an array with a row for each query or key.
  HeadAxes row_axes() const;
  void check_apart(const ConstView& output, const char* name) const;
  /// Without its `out` and `lse`.
  AttentionProblem problem() const;

  const Checks checks;

 private:
  void check_operands() const;
  void check_offsets() const;
  void check_cache() const;
  void check_scale(const char* name, const CacheScale& scale, const Argument& cache) const;
  void check_mask() const;
  void check_numbers() const;
  void check_dropout() const;

  std::int64_t sequences() const;
  /// How many keys a sequence can have.
  std::int64_t capacity() const;

  const Argument q_, k_, v_;
  const AttentionOffsets* offsets_;
  const AttentionOptions& options_;
};

}  // namespace wootz::detail
