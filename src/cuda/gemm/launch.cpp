#include "cuda/gemm/launch.h"

#include <bit>

#include "cuda/gemm/call.h"
#include "cuda/gemm/source.h"

namespace wootz::detail::cuda {

LoadedGemm::LoadedGemm(const GemmProblem& problem, const GemmPlan& plan) : plan_(plan) {
  const GemmProblem oriented = plan.transposed ? problem.transposed() : problem;
  kernels_ = load_kernels({oriented, plan, gpu_properties(problem.device.index)});
}

void LoadedGemm::launch(const GemmProblem& problem, const Context& context) const {
  const GemmProblem oriented = plan_.transposed ? problem.transposed() : problem;
  GemmCall call(oriented, plan_, kernels_, context);
  call.repack_operands();
  if (plan_.loop == Loop::dots) {
    call.launch_dots();
  } else if (plan_.loop == Loop::outer) {
    const GemmSetup& setup = call.setup();
    const kernels::OuterParams params{
        strided_operand(setup, Side::a), strided_operand(setup, Side::b), output_params(setup, {}),
        call.scheduler(), std::countr_zero<unsigned>(plan_.tile.columns / plan_.thread_columns)};
    call.launch_blocks(&params);
  } else {
    call.launch_main_loop(call.scheduler());
  }
  call.sum_parts();
}

}  // namespace wootz::detail::cuda
