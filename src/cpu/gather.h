#pragma once

#include "cpu/grouped.h"
#include "ops/gather_problem.h"

namespace wootz::detail::cpu {

/// What messages call an operator and its two operands.
struct GatherNames {
  const char *op, *a, *b;
};

/// Reads the indices, for the problem or for its transpose. Throws IndexError.
std::vector<Member> pick_members(const GatherProblem& problem, const GatherNames& names,
                                 bool transposes);

/// Throws IndexError, before anything is written, for an index out of range.
void gather_mm(const GatherProblem& problem, const Machine& machine = this_machine());

void segmented_mm(const SegmentedProblem& problem, const Machine& machine = this_machine());

}  // namespace wootz::detail::cpu
