#pragma once

// Where many taps meet only padding, as under a large dilation, a phase is cut so that they drop
// out.

#include <vector>

#include "ops/conv_problem.h"

namespace wootz::detail::cpu {

/// Boxes of outputs, each with the taps that it needs.
std::vector<ConvProblem> regions_without_padding(const ConvProblem& phase);

/// Boxes of taps, each with the outputs that its gradient needs.
std::vector<ConvProblem> taps_without_padding(const WeightGradientProblem& problem);

}  // namespace wootz::detail::cpu
