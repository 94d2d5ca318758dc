#pragma once

#include "ops/attention_problem.h"
#include "wootz/context.h"

namespace wootz::detail::cuda {

void attention(const AttentionProblem& problem, const Context& context);
void merge_attention(const MergeProblem& problem, const Context& context);

}  // namespace wootz::detail::cuda
