#pragma once

#include "cuda/attention/plan.h"

namespace wootz::detail::cuda {

/// Whether scores are scaled before the exponential, with which that would else be free.
bool scales_first(const AttentionProblem& problem, DType element);

KernelText loop_text(const AttentionProblem& problem, const AttentionPlan& plan);

}  // namespace wootz::detail::cuda
