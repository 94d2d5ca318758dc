#pragma once

// Which keys a query sees, and where they lie.

#include "cpu/attention_rows.h"

namespace wootz::detail::cpu {

using wootz::kernels::Sequence;

/// Offsets must have been checked. A length is clipped to the capacity.
Sequence sequence_of(const AttentionProblem& problem, Index batch);

/// Zeroes the rows of a packed array that lie outside the sequences which `offsets` describes.
void clear_outside(const AttentionProblem& problem, const Heads& offsets, const Heads& array,
                   Index heads, Index rows, Index columns);

/// The keys that the windows of a sequence's `queries` show, from the first to the last.
Range window_of(const AttentionProblem& problem, const Sequence& sequence, Range queries);

/// As in a Dropout.
inline std::uint32_t first_counter(const AttentionProblem& problem, Index batch, Index head,
                                   Index query) {
  return problem.dropout.drops() ? problem.dropout.first_counter(batch, head, query) : 0;
}

/// `keys` without those at either end that a row of the mask hides, by false or by -inf.
Range trim_hidden(const Heads& mask, const void* row, Range keys);

/// Throws IndexError if an offset falls or leaves its array, or if a page within a sequence's
/// length is neither in the pool nor -1.
void check_sequences(const AttentionProblem& problem);

/// Walks over some keys in blocks, and passes over the pages that are -1. It gives each block for
/// each of `heads` heads in turn.
class KeyWalk {
 public:
  KeyWalk(const AttentionProblem& problem, const RowIndex& origin, Index heads, Range keys,
          Index block_keys)
      : problem_(problem), origin_(origin), heads_(heads), keys_(keys), block_keys_(block_keys) {}

  /// After the last block, it gives an empty one.
  void next(KeyBlock& block);

 private:
  /// Takes the block's keys from the start of `keys`.
  void list(KeyBlock& block, Index head, Range& keys) const;

  const AttentionProblem& problem_;
  RowIndex origin_;  ///< Of the sequence's first key.
  Index heads_;
  Index head_ = 0;
  Range keys_;  ///< Those that are left for `head_`.
  Index block_keys_;
};

/// Copies the rows of a block together, unless each `run` of them is evenly spaced already.
void gather_unless_even(CacheRows& cache, Index count, Index depth, Index run, void* memory);

}  // namespace wootz::detail::cpu
