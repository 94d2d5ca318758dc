#include "cpu/masked.h"

#include "cpu/masked_scheduler.h"
#include "cpu/scratch.h"
#include "cpu/threads.h"

namespace wootz::detail::cpu {
namespace {

/// Turns a batch that shares `b` and its mask into rows, so that `b` is read once.
MaskedProblem with_shared_batch_as_rows(const MaskedProblem& problem) {
  const auto is_shared = [](const Matrices& array) {
    return std::ranges::all_of(array.batch_strides, [](Index stride) { return stride == 0; });
  };
  if (problem.a_mask.data != nullptr || problem.out_mask.data != nullptr ||
      !is_shared(problem.gemm.b) || !is_shared(problem.b_mask)) {
    return problem;
  }
  MaskedProblem folded = problem;
  fold_batch_axes(folded.gemm);
  // The masks' strides are all 0, so they serve for fewer axes too.
  return folded.gemm.n == problem.gemm.n ? folded : problem;
}

template <class Scheduler>
void run(const MaskedProblem& problem, const Plan& plan, const Machine& machine) {
  Scheduler scheduler(problem, plan, machine);
  float* const memory = scratch(scheduler.workers() * plan.workspace.words());
  parallel_for(scheduler.tasks(), scheduler.workers(), scheduler.chunk(),
               [&](Index task, int worker) {
                 scheduler.run(task, worker, plan.workspace.at(memory, worker));
               });
}

}  // namespace

void block_masked_mm(const MaskedProblem& problem, const Machine& machine) {
  MaskedProblem oriented = with_shared_batch_as_rows(problem);
  const Plan plan = plan_masked(oriented, machine);
  if (plan.transposes) oriented = oriented.transposed();
  if (plan.main_loop == plan.kernels->stream_loop)
    return run<BandScheduler>(oriented, plan, machine);
  run<StripScheduler>(oriented, plan, machine);
}

}  // namespace wootz::detail::cpu
