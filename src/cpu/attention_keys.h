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

/// Walks over some keys in blocks, and passes over the pages that are -1.
class KeyWalk {
 public:
  /// A block that starts between two multiples of `grain` ends at the second.
  KeyWalk(const AttentionProblem& problem, const RowIndex& origin, Range keys, Index block_keys,
          Index grain);

  bool is_done() const { return keys_.empty(); }

  /// After the last block, it gives an empty one.
  void next(KeyBlock& block);

 private:
  bool is_hidden(Index key) const;
  void pass_hidden_pages();

  const AttentionProblem& problem_;
  RowIndex origin_;  ///< Of the sequence's first key.
  Range keys_;       ///< Those that are left.
  Index block_keys_;
  Index grain_;
};

/// The same keys for the next head.
void list_next_head(const KeyBlock& block, KeyBlock& next);

/// Copies the rows of a block together, unless each `run` of them is evenly spaced already.
void gather_unless_even(CacheRows& cache, Index count, Index depth, Index run, void* memory);

}  // namespace wootz::detail::cpu
