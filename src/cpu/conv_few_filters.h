#pragma once

// A few filters would leave most lanes idle, and pay for unfolding each sample once for every tap.
// So each tap of each filter becomes a filter of a pointwise layer, whose results are shifted and
// added.

#include "cpu/machine.h"
#include "cpu/passes.h"
#include "ops/conv_problem.h"

namespace wootz::detail::cpu {

bool has_few_filters(const ConvProblem& problem);

void add_few_filters(Passes& passes, const ConvProblem& problem, const Machine& machine);

}  // namespace wootz::detail::cpu
