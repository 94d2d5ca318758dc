#pragma once

#include <functional>

#include "ops/conv_problem.h"

namespace wootz::detail {

using PhaseVisitor = std::function<void(const ConvProblem&)>;

/// Gives each output to one problem without spacing, which has the taps that meet no inserted zero
/// there. All have the same `input` and `bias`. There may be as many as there are outputs.
void for_each_phase(const ConvProblem& problem, const PhaseVisitor& visit);

/// The phase that gives every output only its bias.
ConvProblem without_terms(ConvProblem problem);

}  // namespace wootz::detail
