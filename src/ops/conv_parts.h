#pragma once

#include "ops/conv_problem.h"

namespace wootz::detail {

/// The outputs from `first` to `end` of an axis, with only the samples that they read.
ConvProblem part_of(ConvProblem problem, int index, std::int64_t first, std::int64_t end);

ConvProblem images_of(ConvProblem problem, std::int64_t first, std::int64_t end);

}  // namespace wootz::detail
