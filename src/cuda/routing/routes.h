#pragma once

// Products whose operands are picked by arrays that only the device reads, whatever their parts.

#include "cuda/gemm/setup.h"
#include "cuda/planning/plans.h"
#include "ops/gather_problem.h"

namespace wootz::detail::cuda {

/// A gathered or a segmented product.
struct Routes : GatherProblem {
  std::optional<Integers> begins = {};
  std::int64_t end_offset = 0;

  bool operator==(const Routes&) const = default;
};

/// Which tables a first kernel makes of the indices.
enum class Schedule {
  picked,     ///< Each result has its own matrices. Only these may split K.
  segmented,  ///< Each result has its own range of K.
  /// The rows that share a matrix of B share tiles. Sorted ones are gathered like any others, since
  /// TMA loads them no faster.
  grouped,
};

const char* to_string(Schedule schedule);

std::vector<Schedule> schedules_for(const Routes& routes);

/// As the gathering loaders need for `Vectors`.
bool has_whole_vectors(const Stack& a, DType element);

/// A selected operand's stack is that of its own batch axes.
GemmStacks arrays_of(const GatherProblem& problem);

/// The host never sees the indices, so its sizes are those that evenly spread ones give. The plan
/// repacks nothing.
GemmSetup routed_setup(const GatherProblem& problem, const GemmStacks& arrays, const GemmPlan& plan,
                       Schedule schedule, const GpuProperties& gpu, PartNeeds needs = {});

/// Of a grouped plan, whatever the indices.
std::int64_t most_row_tiles(const GatherProblem& problem, const GemmPlan& plan);

/// Whether the loop can count its tiles, and follow its cluster.
bool can_schedule(const GatherProblem& problem, const GemmSetup& setup, Schedule schedule);

double routing_microseconds(Schedule schedule);

void outline_routes(GatherProblem& problem, Outline& outliner);

}  // namespace wootz::detail::cuda
