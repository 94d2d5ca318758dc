#pragma once

#include "operators/gemm_case.h"

namespace wootz::test {

struct PlanRunner {
  std::string name;
  GemmRunner run;
};

/// A runner for each kind of plan that the GPU planner could choose for these arguments, whatever
/// its cost. Plans that differ only in how many ways they split K are one kind.
std::vector<PlanRunner> every_plan(const ConstView* c, const ConstView& a, const ConstView& b,
                                   const View& out, const AddmmOptions& options);

}  // namespace wootz::test
