#pragma once

#include "cuda/gemm/setup.h"
#include "cuda/planning/plans.h"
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

  bool operator==(const RoutedProblem&) const = default;
};

/// Which tables a first kernel makes of the indices.
enum class Schedule {
  picked,     ///< Each result has its own matrices.
  segmented,  ///< Each result has its own range of K.
  /// The rows that share a matrix of B share tiles. Sorted ones are gathered like any others, since
  /// TMA loads them no faster.
  grouped,
};

/// It never repacks an operand or splits K.
struct RoutedPlan : GemmPlan {
  Schedule schedule = Schedule::picked;
};

std::string to_string(const RoutedPlan& plan);

/// A selected operand's stack is that of its own batch axes.
GemmStacks arrays_of(const RoutedProblem& problem);

/// The host never sees the indices, so its sizes are those that evenly spread ones give.
GemmSetup setup_of(const RoutedProblem& problem, const RoutedPlan& plan, const GpuProperties& gpu);

/// Of a grouped plan, whatever the indices.
std::int64_t most_row_tiles(const RoutedProblem& problem, const RoutedPlan& plan);

std::vector<RoutedPlan> candidate_plans(const RoutedProblem& problem, const GpuProperties& gpu);
double estimate_microseconds(const RoutedProblem& problem, const RoutedPlan& plan,
                             const GpuProperties& gpu);
void outline(RoutedProblem& problem, Outline& outliner);
void enqueue(const RoutedProblem& problem, const RoutedPlan& plan, Queue& queue);

}  // namespace wootz::detail::cuda
