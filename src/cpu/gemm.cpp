#include "cpu/gemm.h"

#include "cpu/scratch.h"
#include "cpu/shared_tiles.h"
#include "cpu/threads.h"
#include "cpu/tiled_product.h"
#include "cpu/tiny_products.h"

namespace wootz::detail::cpu {
namespace {

void run(const GemmProblem& problem, const Plan& plan, const CodedOperand* coded = nullptr) {
  const TiledProduct product(problem, plan, nullptr, coded);
  const Index partial_words = product.partial_words();
  float* const memory = scratch(partial_words + plan.workers * plan.workspace.words());
  float* const workspaces = memory + partial_words;
  if (coded == nullptr && may_share_tiles(plan)) {
    multiply_shared_tiles(product, plan, memory, workspaces);
  } else {
    parallel_for(product.tasks(), plan.workers, [&](Index task, int worker) {
      product.multiply(task, memory, plan.workspace.at(workspaces, worker));
    });
  }
  product.join(memory);
}

}  // namespace

void gemm(const GemmProblem& problem, const Machine& machine) {
  if (has_tiny_matrices(problem, machine)) return multiply_tiny_matrices(problem, machine);
  const Plan plan = plan_gemm(problem, machine);
  if (plan.transposes) return run(problem.transposed(), plan);
  run(problem, plan);
}

void gemm(const GemmProblem& problem, const CodedOperand& coded, const Machine& machine) {
  Plan plan = plan_coded(problem, coded, machine, 1, true);
  const int workers = useful_workers(plan.cycles, machine);
  if (workers > 1) plan = plan_coded(problem, coded, machine, workers, true);
  run(plan.transposes ? problem.transposed() : problem, plan, &coded);
}

}  // namespace wootz::detail::cpu
