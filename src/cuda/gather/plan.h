#pragma once

#include "cuda/gemm/setup.h"
#include "ops/gather_problem.h"

namespace wootz::detail::cuda {

/// A gathered or a segmented product.
struct RoutedProblem : GatherProblem {
  explicit RoutedProblem(const GatherProblem& problem) : GatherProblem(problem) {}
  explicit RoutedProblem(const SegmentedProblem& problem)
      : begins(problem.begins), end_offset(problem.end_offset) {
    gemm = problem.gemm;
  }

  std::optional<Integers> begins;
  std::int64_t end_offset = 0;
};

/// All that follows from a routed problem and a plan, both of which must outlive it.
/// The host never sees the indices, so it plans for evenly spread ones.
class RoutedSetup {
 public:
  RoutedSetup(const RoutedProblem& problem, const GemmPlan& plan, const GpuProperties& gpu);
  RoutedSetup(const RoutedSetup&) = delete;
  RoutedSetup& operator=(const RoutedSetup&) = delete;

  /// For a grouped plan, whatever the indices.
  std::int64_t most_row_tiles() const;
  std::int64_t most_tiles() const;

  const RoutedProblem& problem;
  /// A selected operand's stack is that of its own batch axes.
  const GemmStacks arrays;
  const GemmProblem typical;
  const GemmSetup main;
};

std::vector<GemmPlan> candidate_plans(const RoutedProblem& problem, const GpuProperties& gpu);

/// Throws ValueError if the problem has too many tiles for any plan.
GemmPlan plan_routed(const RoutedProblem& problem, const GpuProperties& gpu);

}  // namespace wootz::detail::cuda
