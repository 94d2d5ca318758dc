#pragma once

#include "cuda/gemm/setup.h"
#include "cuda/planning/plans.h"
#include "ops/masked_problem.h"

namespace wootz::detail::cuda {

/// Loop::own is kernels::MaskedGemv, for few rows.
struct MaskedPlan : GemmPlan {
  int cell = 0;  ///< The size of the squares that a main loop keeps or drops.
  bool scales_a = false;
  bool scales_b = false;
  /// Only A has a mask, so products are as wide as the tile, and a row of tiles has the same steps.
  bool has_whole_rows = false;

  bool scales() const { return scales_a || scales_b; }
};

std::string to_string(const MaskedPlan& plan);

/// `problem` is already transposed if the plan says so.
GemmSetup setup_of(const MaskedProblem& problem, const MaskedPlan& plan, const GpuProperties& gpu);

std::vector<MaskedPlan> candidate_plans(const MaskedProblem& problem, const GpuProperties& gpu);

/// The host never sees a mask, so this is for masks that keep a typical share at random.
double estimate_microseconds(const MaskedProblem& problem, const MaskedPlan& plan,
                             const GpuProperties& gpu);

inline void outline(MaskedProblem& problem, Outline& outliner) {
  outliner.product(problem.gemm);
  outliner.arrays(1, problem.a_mask, problem.b_mask, problem.out_mask);
}

void enqueue(const MaskedProblem& problem, const MaskedPlan& plan, Queue& queue);

}  // namespace wootz::detail::cuda
