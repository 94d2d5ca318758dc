#pragma once

#include <vector>

#include "cpu/attention_kernels.h"
#include "cpu/machine.h"
#include "ops/attention_problem.h"

namespace wootz::detail::cpu {

/// Some rows of the plan's `task_heads` key heads, over some of their keys. A row is a query of one
/// head of the group, and the heads vary fastest, so that neighbouring rows see nearly the same
/// keys.
struct AttentionTask {
  Index batch;
  wootz::kernels::Sequence sequence;
  Index key_head;
  Range rows;
  Range keys;
  Index slot = -1;  ///< Where a part of a split waits to be merged, or -1.
};

/// Tasks that have the same rows, and follow each other.
using KeySplit = Range;

struct AttentionPlan {
  const Kernels* kernels = nullptr;
  bool reads_in_place = false;
  Index tile_rows = 0;  ///< The most of any task.
  Index step_rows = 0;
  Index block_keys = 0;
  Index task_heads = 1;
  Index step_heads = 1;  ///< One, or all of the task's.
  int workers = 1;
  std::vector<AttentionTask> tasks = {};
  std::vector<KeySplit> splits = {};
  Index slots = 0;
};

/// A thread is worth starting for this many.
inline constexpr double multiplications_per_thread = 1 << 18;

/// The room that packed B takes.
inline Index packed_words(const Kernels& kernels, Index k, Index columns) {
  const Index words = round_up(ceil_div(k, kernels.word_depth), kernels.lanes);
  return ceil_div(columns, kernels.tile_columns) * (words * kernels.tile_columns + line_words);
}

/// AMX reads and writes whole squares.
inline Index rows_with_room(Index rows) { return round_up(rows, line_words); }

/// An odd number of cache lines spreads the rows of a register tile over the sets of L1.
inline Index sums_stride(Index columns) { return round_up(columns, line_words) | line_words; }

/// AMX takes bfloat16 keys if they are packed.
const Kernels* attention_kernels_for(const AttentionProblem& problem, const Machine& machine,
                                     bool packs_keys);

AttentionPlan plan_attention(const AttentionProblem& problem, const Machine& machine);

}  // namespace wootz::detail::cpu
