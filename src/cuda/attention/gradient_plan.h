#pragma once

#include "cuda/attention/plan.h"

namespace wootz::detail::cuda {

/// One launch of a backward loop. See kernels::HopperGradients.
struct GradientPass {
  bool owns_keys = false;
  bool finds_scoring = true;
  bool finds_values = false;
  bool sums_queries = false;
  int rows = 0;
  int streamed = 0;
  int stages = 0;
  int shared_bytes = 0;
  int splits = 1;  ///< Of each tile's steps.
};

/// One way to compute attention's gradients.
struct GradientPlan {
  Loop loop = Loop::portable;
  Arithmetic arithmetic = Arithmetic::half;
  DType element = DType::float32;  ///< Of the shared tiles.
  int depth = 0;                   ///< Rounded up.
  int value_depth = 0;
  int width = 0;  ///< Of a chunk, in the portable kernels.
  std::vector<GradientPass> passes = {};
  int splits = 1;  ///< The most of any pass.

  Block block(const GradientPass& pass) const;
  /// See kernels/attention/gradient_tile.cuh.
  bool aligns_ends(const AttentionProblem& problem) const {
    return loop == Loop::hopper && has_own_lengths(problem);
  }
  /// In a block of the sums of dQ.
  int summed_queries() const { return depth > 64 ? 64 : 128; }
};

/// The operands of one side of the scores.
struct GradientSide {
  GradientSide(const AttentionBackwardProblem& problem, bool is_keys);

  Heads scoring;
  Heads weighing;
  std::int64_t heads;
  std::int64_t rows;
};

/// How many tiles a pass has along each axis.
struct GradientGrid {
  GradientGrid(const AttentionBackwardProblem& problem, const GradientPlan& plan,
               const GradientPass& pass);

  std::int64_t column_parts;
  std::int64_t units;
  std::int64_t row_tiles;
  KindTable kinds;

  double tiles() const { return real(units) * real(row_tiles); }
};

/// For each batch entry and head, the blocks of queries that a pass which sums them has room for.
inline std::int64_t query_sum_blocks(const AttentionProblem& p, const GradientPlan& plan) {
  return p.is_packed() ? p.queries / plan.summed_queries() + p.batch
                       : ceil_div<std::int64_t>(p.queries, plan.summed_queries());
}

HeadsMap side_map(const AttentionProblem& problem, const GradientSide& side, bool is_scoring,
                  int box_rows);

std::string to_string(const GradientPlan& plan);

std::vector<GradientPlan> candidate_plans(const AttentionBackwardProblem& problem,
                                          const GpuProperties& gpu);

double estimate_microseconds(const AttentionBackwardProblem& problem, const GradientPlan& plan,
                             const GpuProperties& gpu);

inline void outline(AttentionBackwardProblem& p, Outline& outliner) {
  outline(p.forward, outliner);
  outliner.arrays(16, p.d_out, p.d_q, p.d_k, p.d_v, p.d_mask);
  outliner.arrays(1, p.d_lse, p.d_sinks);
}

void enqueue(const AttentionBackwardProblem& problem, const GradientPlan& plan, Queue& queue);

}  // namespace wootz::detail::cuda
