#pragma once

#include "cpu/machine.h"
#include "ops/gemm_problem.h"

namespace wootz::detail::cpu {

/// Whether it is a batch of matrices so small that a task for each would cost more than its work.
bool has_tiny_matrices(const GemmProblem& problem, const Machine& machine);

/// A task takes a series of matrices along the last axis of the batch.
void multiply_tiny_matrices(const GemmProblem& problem, const Machine& machine);

}  // namespace wootz::detail::cpu
