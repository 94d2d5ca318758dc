#pragma once

#include "cpu/coded_operand.h"
#include "cpu/machine.h"
#include "cpu/tile_plan.h"
#include "ops/masked_problem.h"

namespace wootz::detail::cpu {

/// Chooses the main loop, the orientation and the tiles with the least estimated time.
Plan plan_gemm(const GemmProblem& problem, const Machine& machine);

/// Plans one of many products, whose rows may be stacked, for that many workers to share. K is
/// not split.
Plan plan_group(const GemmProblem& problem, const Machine& machine, int workers);

/// Plans a product with `coded` in place of B. Its rows may be stacked.
Plan plan_coded(const GemmProblem& problem, const CodedOperand& coded, const Machine& machine,
                int workers, bool may_split_k);

/// Chooses the main loop and the orientation of a masked product. The tile is the largest that the
/// workspace holds, in whole blocks, and the time is one worker's if every block is kept.
Plan plan_masked(const MaskedProblem& problem, const Machine& machine);

/// Plans a product for the packed loop, and for at most that many workers.
Plan plan_packed(const GemmProblem& problem, Unfolds unfolds, const Machine& machine, int workers,
                 bool may_split_k);

/// How many workers pay for themselves on work that takes one of them `cycles`.
int useful_workers(double cycles, const Machine& machine);

}  // namespace wootz::detail::cpu
