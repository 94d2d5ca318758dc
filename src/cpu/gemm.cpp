#include "cpu/gemm.h"

#include "cpu/scratch.h"
#include "cpu/threads.h"
#include "cpu/tiled_product.h"

namespace wootz::detail::cpu {
namespace {

void run(const GemmProblem& problem, const Plan& plan) {
  const TiledProduct product(problem, plan);
  const Index partial_words = product.partial_words();
  float* const memory = scratch(partial_words + plan.workers * plan.workspace.words());
  parallel_for(product.tasks(), plan.workers, [&](Index task, int worker) {
    product.multiply(task, memory, plan.workspace.at(memory + partial_words, worker));
  });
  product.join(memory);
}

}  // namespace

void gemm(const GemmProblem& problem, const Machine& machine) {
  const Plan plan = plan_gemm(problem, machine);
  if (plan.transposes) return run(problem.transposed(), plan);
  run(problem, plan);
}

}  // namespace wootz::detail::cpu
