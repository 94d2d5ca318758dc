#pragma once

// A few filters would leave most lanes idle, and pay for unfolding each sample once for every tap.
// So each tap of each filter becomes a filter of a pointwise layer, whose results are shifted and
// added.

#include "cpu/machine.h"
#include "cpu/passes.h"
#include "ops/conv_problem.h"

namespace wootz::detail::cpu {

bool has_few_filters(const ConvProblem& problem);

/// `add_pointwise` adds the passes of the pointwise layers.
void add_few_filters(Passes& passes, const ConvProblem& problem, const Machine& machine,
                     void (*add_pointwise)(Passes&, const ConvProblem&, const Machine&));

}  // namespace wootz::detail::cpu
