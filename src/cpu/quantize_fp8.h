#pragma once

#include "cpu/machine.h"
#include "ops/scaled_problem.h"

namespace wootz::detail::cpu {

void quantize_fp8(const Fp8Problem& problem, const Machine& machine = this_machine());

}  // namespace wootz::detail::cpu
