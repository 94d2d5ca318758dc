#include <bit>

#include "cuda/matmul/plan.h"
#include "cuda/operators.h"
#include "wootz/kernels/matmul/params.h"

namespace wootz::detail::cuda {

void enqueue(const GemmProblem& problem, const MatmulPlan& plan, Queue& queue) {
  GemmSetup setup = setup_of(problem, plan, queue.gpu);
  GemmCall call(setup, queue);
  call.repack_operands();
  if (plan.loop != Loop::own) {
    call.launch_loop([](LoopParts& /*parts*/) {}, call.scheduler());
  } else if (const int columns = plan.thread_columns; columns > 0) {
    const auto describe = [&] {
      KernelText text({"OuterProducts", "kernels/matmul/outer_products.cuh"});
      return add_fusion(text, setup.problem)
          .constant("rows", plan.tile.accumulators_per_thread() / columns)
          .constant("columns", columns);
    };
    const kernels::OuterParams params{call.strided(setup.a), call.strided(setup.b), call.output,
                                      call.scheduler(),
                                      std::countr_zero<unsigned>(plan.tile.columns / columns)};
    queue.launch(describe, setup.block, call.most_tiles, params);
  } else {
    call.launch_dots(plan.dots);
  }
  call.sum_parts();
}

void gemm(const GemmProblem& problem, const Context& context) {
  run_planned(problem, problem.device, context);
}

std::size_t prepare_gemm(const GemmProblem& problem) { return prepare(problem, problem.device); }

}  // namespace wootz::detail::cuda
