#pragma once

#include "cuda/gather/plan.h"
#include "ops/expert_problem.h"

namespace wootz::detail::cuda {

struct GatedProductsPlan {
  GemmPlan up;  ///< It is grouped.
  RoutedPlan down;

  /// Whether the tables of the first product serve the second.
  bool routes_once() const {
    return down.schedule == Schedule::grouped && down.tile.rows == up.tile.rows;
  }
};

std::string to_string(const GatedProductsPlan& plan);

std::vector<GatedProductsPlan> candidate_plans(const GatedProductsProblem& problem,
                                               const GpuProperties& gpu);
double estimate_microseconds(const GatedProductsProblem& problem, const GatedProductsPlan& plan,
                             const GpuProperties& gpu);
void outline(GatedProductsProblem& problem, Outline& outliner);
void enqueue(const GatedProductsProblem& problem, const GatedProductsPlan& plan, Queue& queue);

}  // namespace wootz::detail::cuda
