#pragma once

// What a convolution is reduced to before it is planned.

#include <optional>

#include "ops/conv_problem.h"
#include "ops/gemm_problem.h"

namespace wootz::detail::cuda {

/// The same outputs, with the options that make the least work. The problem has terms.
ConvProblem simplified(ConvProblem problem);

/// Throws ValueError if the filters are too large for 32-bit positions along K and N.
void check_limits(const ConvProblem& problem);

/// The plain product that a problem is if it has no terms, or one tap and long runs of pixels.
std::optional<GemmProblem> as_product(const ConvProblem& problem);

/// Two parts of a problem whose result is too large for 32-bit pixel and tile numbers.
std::optional<std::array<ConvProblem, 2>> halves_if_large(const ConvProblem& problem);

}  // namespace wootz::detail::cuda
