#pragma once

#include "cuda/routing/routed_call.h"

namespace wootz::detail::cuda {

struct RoutedProblem : Routes {
  explicit RoutedProblem(const GatherProblem& problem) : Routes{problem} {}
  explicit RoutedProblem(const SegmentedProblem& problem)
      : Routes{{problem.gemm, {}, {}, {}}, problem.begins, problem.end_offset} {}

  bool operator==(const RoutedProblem&) const = default;
};

/// It never repacks an operand or splits K.
struct RoutedPlan : GemmPlan {
  Schedule schedule = Schedule::picked;
};

std::string to_string(const RoutedPlan& plan);

GemmSetup setup_of(const RoutedProblem& problem, const RoutedPlan& plan, const GpuProperties& gpu);

std::vector<RoutedPlan> candidate_plans(const RoutedProblem& problem, const GpuProperties& gpu);
double estimate_microseconds(const RoutedProblem& problem, const RoutedPlan& plan,
                             const GpuProperties& gpu);
void outline(RoutedProblem& problem, Outline& outliner);
void enqueue(const RoutedProblem& problem, const RoutedPlan& plan, Queue& queue,
             const RoutedCall::Groups& made = {});

}  // namespace wootz::detail::cuda
