#pragma once

#include "cuda/gemm/call.h"
#include "cuda/matmul/fitted_costs.h"
#include "cuda/planning/plans.h"

namespace wootz::detail::cuda {

/// Loop::own is kernels::OuterProducts if there is a tile, and else kernels::DotProducts.
struct MatmulPlan : GemmPlan {
  DotShares dots = {};
  int thread_columns = 0;  ///< Of outer products.
};

std::string to_string(const MatmulPlan& plan);

GemmSetup setup_of(const GemmProblem& problem, const MatmulPlan& plan, const GpuProperties& gpu);

/// Every plan that can compute the problem and is not plainly wasteful.
std::vector<MatmulPlan> candidate_plans(const GemmProblem& problem, const GpuProperties& gpu);

double estimate_microseconds(const GemmSetup& setup, const MatmulPlan& plan,
                             const CostModel& model);

inline double estimate_microseconds(const GemmProblem& problem, const MatmulPlan& plan,
                                    const GpuProperties& gpu) {
  return estimate_microseconds(setup_of(problem, plan, gpu), plan, fitted_costs);
}

inline void outline(GemmProblem& problem, Outline& outliner) { outliner.product(problem); }

void enqueue(const GemmProblem& problem, const MatmulPlan& plan, Queue& queue);

}  // namespace wootz::detail::cuda
