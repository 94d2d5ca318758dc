#pragma once

#include <vector>

#include "cpu/kernels.h"
#include "ops/conv_problem.h"

namespace wootz::detail::cpu {

/// Phases that read the same samples, and so can be more filters of the first. They form a box, in
/// which their weights and outputs are evenly spaced.
struct PhaseSet {
  ConvProblem first;
  Dims shape = {};
  Dims weight_strides = {};
  Dims out_strides = {};
};

/// Gives each output to one phase of one set. The number of sets does not grow with the spacing,
/// unless the filter is dilated too.
std::vector<PhaseSet> phase_sets(const ConvProblem& problem);

}  // namespace wootz::detail::cpu
