#pragma once

#include "cpu/machine.h"
#include "ops/gemm_problem.h"

namespace wootz::detail::cpu {

/// Computes the problem with the best instruction set that is allowed, on OpenMP's threads.
void gemm(const GemmProblem& problem, const Machine& machine = this_machine());

struct CodedOperand;

/// The same with `coded` in place of B.
void gemm(const GemmProblem& problem, const CodedOperand& coded, const Machine& machine);

}  // namespace wootz::detail::cpu
