#pragma once

// What the passes of attention's backward call share: each query's terms, and the meeting of a
// strip of queries with a block of keys.

#include <algorithm>
#include <optional>
#include <vector>

#include "cpu/attention_keys.h"
#include "cpu/machine.h"

namespace wootz::detail::cpu {

/// Up to `gradient_rows` queries of one head.
struct QueryStrip {
  Index batch;
  Sequence sequence;
  Index head;
  Range queries;

  RowIndex first() const { return {batch, head, sequence.first_query + queries.begin}; }
};

/// `Kernels::finish`, for any number of rows.
inline void finish_all(const Kernels& kernels, const Epilogue& epilogue, Accumulators sums,
                       Index rows, Index columns) {
  for (Index row = 0; row < rows; row += strip_rows) {
    kernels.finish(epilogue.at(row, 0), sums.at(row, 0), std::min(strip_rows, rows - row), columns);
  }
}

class GradientStrips {
 public:
  /// Finds the terms of every query.
  GradientStrips(const AttentionBackwardProblem& problem, const Machine& machine);

  /// In the order of the queries.
  float sink_gradient(Index head) const;

  /// The words that a worker's tile takes, and the tile in them, with every sum.
  Index tile_words() const;
  KeyTile tile_in(float* memory, int worker);

  void pack_keys(const KeyTile& tile, const QueryStrip& strip, Range block) const;
  /// Fills the tile's rows. Empty if the strip sees nothing of the block.
  std::optional<GradientStep> meet(const KeyTile& tile, const QueryStrip& strip, Range block) const;

  const AttentionBackwardProblem& problem;
  const Kernels& kernels;
  const Index block_keys;
  const int workers;

 private:
  using Terms = wootz::kernels::QueryTerms;

  Index position_of(const RowIndex& index) const;
  Terms terms_of(Index batch, const Sequence& sequence, Index head, Index query) const;
  template <class Take>
  KeyTile lay_out(Take take) const;

  const AttentionProblem& p_ = problem.forward;
  std::vector<Terms> terms_;
  std::vector<QueryRow> rows_;
};

}  // namespace wootz::detail::cpu
