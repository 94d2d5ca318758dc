#pragma once

#include "cuda/attention/gradient_plan.h"

namespace wootz::detail::cuda {

KernelText find_terms_text(const AttentionBackwardProblem& problem);

/// `scoring` and `values` are the arrays that the pass writes.
KernelText gradient_loop_text(const AttentionBackwardProblem& problem, const GradientPlan& plan,
                              const GradientPass& pass, const Heads& scoring, const Heads& values);

KernelText round_query_sums_text(const AttentionBackwardProblem& problem, const GradientPlan& plan);

/// Of a tile of the mask's gradient.
inline constexpr int mask_gradient_rows = 64;
inline constexpr int mask_gradient_keys = 32;

KernelText mask_gradient_text(const AttentionBackwardProblem& problem, const GradientPlan& plan,
                              DType out, bool is_aligned);

}  // namespace wootz::detail::cuda
