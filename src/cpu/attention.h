#pragma once

#include "cpu/machine.h"
#include "ops/attention_problem.h"

namespace wootz::detail::cpu {

// These throw IndexError for a bad offset or used page, before they write anything.
void attention(const AttentionProblem& problem, const Machine& machine = this_machine());
void attention_backward(const AttentionBackwardProblem& problem,
                        const Machine& machine = this_machine());

void merge_attention(const MergeProblem& problem, const Machine& machine = this_machine());

}  // namespace wootz::detail::cpu
