#include "cpu/masked.h"

#include "cpu/masked_scheduler.h"
#include "cpu/scratch.h"
#include "cpu/threads.h"

namespace wootz::detail::cpu {
namespace {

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
  MaskedProblem oriented = problem;
  const Plan plan = plan_masked(oriented, machine);
  if (plan.transposes) oriented = oriented.transposed();
  if (plan.main_loop == plan.kernels->stream_loop)
    return run<BandScheduler>(oriented, plan, machine);
  run<StripScheduler>(oriented, plan, machine);
}

}  // namespace wootz::detail::cpu
