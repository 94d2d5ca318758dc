#include "cpu/shared_tiles.h"

#include "check.h"
#include "cpu/scratch.h"
#include "operators/gemm_case.h"
#include "ops/matmul.h"

namespace wootz::test {
namespace {

using namespace detail::cpu;

/// Plans for one worker, so that the others find no task and wait for halves.
void multiply_with_idle_workers(const detail::GemmProblem& problem) {
  Machine machine = this_machine();
  machine.threads = 1;
  Plan plan = plan_gemm(problem, machine);
  plan.workers = this_machine().threads;
  CHECK(may_share_tiles(plan));
  const detail::GemmProblem oriented = plan.transposes ? problem.transposed() : problem;
  multiply_shared_tiles(TiledProduct(oriented, plan), plan, nullptr,
                        scratch(plan.workers * plan.workspace.words()));
}

TEST(tiles_that_idle_workers_share_match) {
  if (this_machine().threads == 1) throw Skip("OpenMP has only one thread");
  Random random(0);
  for (const GemmSize& size : {GemmSize{301, 75, 2100}, {70, 250, 2500}, {170, 190, 1300}}) {
    for (const GemmCase& call :
         {dense_case(size, DType::bfloat16, "NT"), random_case(random, size)}) {
      check_case(random, call, [](const auto&... arguments) {
        multiply_with_idle_workers(detail::gemm_problem(arguments...).value());
      });
    }
  }
}

}  // namespace
}  // namespace wootz::test
