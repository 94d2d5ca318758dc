#pragma once

#include "cuda/gemm/plan.h"
#include "ops/conv_problem.h"

namespace wootz::detail::cuda {

/// One way to find a weight's gradient. Loop::own is kernels::DepthwiseGradient.
struct WeightPlan : GemmPlan {
  int joined = 1;        ///< Groups that run as one. The products of different ones are dropped.
  int piece_bytes = 16;  ///< Of the portable loader's copies.
  bool unfolds = true;   ///< Else the filter has one tap, and both operands are read as matrices.
  int run = 0;           ///< Depthwise: the outputs of a thread along a row.
};

}  // namespace wootz::detail::cuda
