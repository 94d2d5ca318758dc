#pragma once

// Which keys a query sees, and where they lie.

#include "cpu/attention_rows.h"

namespace wootz::detail::cpu {

/// Clipped to the capacity.
Index sequence_length(const AttentionProblem& problem, Index batch);

/// The keys that the windows of a sequence's `queries` show, from the first to the last.
Range window_of(const AttentionProblem& problem, Index length, Range queries);

/// `keys` without those at either end that a row of the mask hides, by false or by -inf.
Range trim_hidden(const Heads& mask, const void* row, Range keys);

/// Throws IndexError if a page within a sequence's length is neither in the pool nor -1.
void check_pages(const AttentionProblem& problem);

/// Walks over some keys of one head in blocks, and passes over the pages that are -1.
class KeyWalk {
 public:
  KeyWalk(const AttentionProblem& problem, Index batch, Index head, Range keys, Index block_keys)
      : problem_(problem), batch_(batch), head_(head), keys_(keys), block_keys_(block_keys) {}

  /// After the last block, it gives an empty one.
  void next(KeyBlock& block);

 private:
  const AttentionProblem& problem_;
  Index batch_;
  Index head_;
  Range keys_;  ///< Those that are left.
  Index block_keys_;
};

/// Copies the rows of a block together, unless each `run` of them is evenly spaced already.
void gather_unless_even(CacheRows& cache, Index count, Index depth, Index run, void* memory);

}  // namespace wootz::detail::cpu
