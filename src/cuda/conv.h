#pragma once

#include <span>

#include "ops/conv_problem.h"
#include "wootz/context.h"

namespace wootz::detail::cuda {

void convolve(std::span<const ConvProblem> phases, const Context& context);

}  // namespace wootz::detail::cuda
