#pragma once

#include "cpu/machine.h"
#include "ops/scaled_problem.h"

namespace wootz::detail::cpu {

void quantize(const CodingProblem& problem, const Machine& machine = this_machine());
void dequantize(const CodingProblem& problem, const Machine& machine = this_machine());

// These throw IndexError for an index out of range, before anything is written.

void quantized_matmul(const QuantizedProblem& problem, const Machine& machine = this_machine());
void scaled_mm(const ScaledProblem& problem, const Machine& machine = this_machine());

}  // namespace wootz::detail::cpu
