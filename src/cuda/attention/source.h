#pragma once

#include "cuda/attention/plan.h"

namespace wootz::detail::cuda {

KernelText classify_text(const AttentionProblem& problem, const AttentionPlan& plan);
KernelText loop_text(const AttentionProblem& problem, const AttentionPlan& plan);

}  // namespace wootz::detail::cuda
