#pragma once

#include "cpu/machine.h"
#include "ops/checks.h"
#include "ops/expert_problem.h"

namespace wootz::detail::cpu {

/// Throws IndexError for an id out of range, which the steps below must not meet.
void check_ids(const TokenRoutes& routes, const Checks& checks);

void expert_step(const GatingProblem& problem, const Machine& machine = this_machine());
void expert_step(const GateGradientProblem& problem, const Machine& machine = this_machine());
void expert_step(const RouteSumProblem& problem, const Machine& machine = this_machine());

}  // namespace wootz::detail::cpu
