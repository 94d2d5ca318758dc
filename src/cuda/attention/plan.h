#pragma once

#include <vector>

#include "cuda/attention/tables.h"
#include "cuda/planning/plans.h"

namespace wootz::detail::cuda {

/// One way to compute attention.
struct AttentionPlan {
  Loop loop = Loop::portable;
  Arithmetic arithmetic = Arithmetic::half;
  DType element = DType::float32;  ///< Of the shared tiles.
  int rows = 0;
  int keys = 0;
  int warps = 4;
  int depth = 0;        ///< Rounded up.
  int value_depth = 0;  ///< Of a tile. Wider values take several tiles.
  int width = 0;        ///< Portable: of a chunk.
  int stages = 0;
  int query_stages = 1;
  int shared_bytes = 0;
  int pack = 1;  ///< The query heads that share a tile.
  /// Of the keys. Packed sequences are split on the device, so that each block that runs has about
  /// this many tiles or more.
  int splits = 1;
  int cluster = 1;             ///< Hopper: 1, or all splits, which then need no second kernel.
  bool copies = false;         ///< Hopper: by cp.async, and not by TMA.
  bool widens = false;         ///< Whether it copies 8-bit codes, and widens them in their stages.
  bool shares_stages = false;  ///< The values are read from the stages of the keys.
  int sides = 1;               ///< The sets of `warps` that each have `value_depth` columns.

  int accumulators_per_thread() const { return rows / warps * (keys + value_depth) / 32; }
  bool writes_parts() const { return splits > cluster; }
  Block block() const;
};

/// How many tiles there are along each axis.
struct AttentionGrid {
  AttentionGrid(const AttentionProblem& problem, const AttentionPlan& plan,
                const GpuProperties& gpu);

  std::int64_t units;
  int shares;              ///< As in kernels::ListParams.
  std::int64_t row_tiles;  ///< For packed sequences, the most, with their splits.
  std::int64_t value_tiles;
  std::int64_t blocks;
  double tiles;  ///< With the splits.
  KindTable kinds;
};

/// The widths of wgmma that a head is rounded up to.
inline constexpr std::array hopper_head_sizes{32, 64, 80, 96, 112, 128, 160, 192, 256};

/// Whether cp.async can copy all three operands, for tiles of that type.
bool copies_vectors(const AttentionProblem& problem, DType element);

/// For tiles of float32.
Arithmetic float_arithmetic(const AttentionProblem& problem, const GpuProperties& gpu);

HeadsMap query_map(const AttentionProblem& problem, const AttentionPlan& plan);
/// Of K or V.
HeadsMap cache_map(const AttentionProblem& problem, const Heads& array, int columns,
                   int block_keys);

/// Whether scores are only scaled, which leaves the most registers to a tile.
inline bool has_plain_scores(const AttentionProblem& problem) {
  return !problem.has_mask() && problem.score_mod == nullptr && problem.scores.only_scales() &&
         !problem.dropout.drops();
}

/// Whether packed sequences may have many more keys than queries, as a server's do.
inline bool has_packed_cache(const AttentionProblem& problem) {
  return problem.is_packed() && (problem.is_paged() || problem.keys > problem.queries);
}

/// How many blocks of the plan the card runs at once, roughly.
inline int running_blocks(const AttentionPlan& plan, const GpuProperties& gpu) {
  const int resident = gpu.blocks_fitting(plan.shared_bytes, plan.block().resident_blocks);
  return std::min(resident, 2) * gpu.multiprocessors;
}

/// Whether tiles may differ widely in their steps.
bool is_uneven(const AttentionProblem& problem);

std::string to_string(const AttentionPlan& plan);

std::vector<AttentionPlan> candidate_plans(const AttentionProblem& problem,
                                           const GpuProperties& gpu);

double estimate_microseconds(const AttentionProblem& problem, const AttentionPlan& plan,
                             const GpuProperties& gpu);

/// Of a plan with Hopper's loop, if every query sees every key.
double least_hopper_microseconds(const AttentionProblem& problem, const AttentionPlan& plan,
                                 const AttentionGrid& grid, const GpuProperties& gpu);

inline void outline(AttentionProblem& p, Outline& outliner) {
  outliner.arrays(16, p.q, p.k, p.v, p.out, p.mask);
  outliner.arrays(1, p.lse, p.sinks, p.lengths, p.page_table, p.q_offsets, p.kv_offsets, p.dropout,
                  p.k_scales, p.v_scales);
  p.v_factor = 1.0F;
  p.dropout.seed = 0;
  outliner.sizes(p.batch, p.query_heads, p.queries, p.keys, p.depth, p.left, p.k.head_stride,
                 p.pages);
  p.score_mod = first_with_its_source(p.score_mod);
}

void enqueue(const AttentionProblem& problem, const AttentionPlan& plan, Queue& queue);

}  // namespace wootz::detail::cuda
