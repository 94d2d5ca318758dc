#pragma once

#include "cpu/machine.h"
#include "ops/quantized_problem.h"

namespace wootz::detail::cpu {

void quantize(const CodingProblem& problem, const Machine& machine = this_machine());
void dequantize(const CodingProblem& problem, const Machine& machine = this_machine());

/// Throws IndexError for an index out of range, before anything is written.
void quantized_matmul(const QuantizedProblem& problem, const Machine& machine = this_machine());

}  // namespace wootz::detail::cpu
