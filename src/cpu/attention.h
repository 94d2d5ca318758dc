#pragma once

#include "cpu/machine.h"
#include "ops/attention_problem.h"

namespace wootz::detail::cpu {

/// Throws IndexError for a used page that is out of range, before it writes anything.
void attention(const AttentionProblem& problem, const Machine& machine = this_machine());

void merge_attention(const MergeProblem& problem, const Machine& machine = this_machine());

}  // namespace wootz::detail::cpu
