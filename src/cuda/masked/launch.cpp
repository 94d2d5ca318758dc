#include "cuda/masked/launch.h"

#include <bit>

#include "cuda/gemm/call.h"
#include "cuda/gemm/source.h"
#include "cuda/masked/tables.h"

namespace wootz::detail::cuda {

LoadedMasked::LoadedMasked(const MaskedProblem& problem, const GemmPlan& plan)
    : plan_(plan),
      kernels_(load_kernels(
          {oriented(problem, plan).gemm, plan, gpu_properties(problem.gemm.device.index)})) {}

void LoadedMasked::launch(const MaskedProblem& problem, const Context& context) const {
  plan_.loop == Loop::gemv ? launch_gemv(oriented(problem, plan_), context)
                           : launch_gemm(oriented(problem, plan_), context);
}

void LoadedMasked::launch_gemm(const MaskedProblem& problem, const Context& context) const {
  const MaskTables tables(problem, plan_);
  GemmCall call(problem.gemm, plan_, kernels_, context, tables.bytes());
  const kernels::ScanParams scan = tables.scan_params(call.tables());
  const auto& [a, b, out] = scan.scans;
  call.launch({.blocks = a.blocks + b.blocks + out.blocks, .threads = kernels::scan_threads},
              &scan);
  call.repack_operands();
  call.launch_main_loop(kernels::MaskedSchedule{call.scheduler(), a.table, b.table, out.table,
                                                tables.batch(), scan.claimed_tiles});
}

void LoadedMasked::launch_gemv(const MaskedProblem& problem, const Context& context) const {
  GemmCall call(problem.gemm, plan_, kernels_, context);
  const GemmSetup& setup = call.setup();
  const MaskStacks stacks(problem);
  const auto& [a, b, out] = stacks.masks;
  const kernels::MaskedGemvParams params{
      .a = strided_operand(setup, Side::a),
      .b = strided_operand(setup, Side::b),
      .output = output_params(setup, call.parts()),
      .scheduler = call.scheduler(),
      .a_mask = stacks.array(0),
      .b_mask = stacks.array(1),
      .out_mask = stacks.array(2),
      .mask_batch = batch_axes(problem.gemm.batch, a, b, out, out),
      .block_bits = std::countr_zero(static_cast<unsigned>(problem.block_size))};
  call.launch_blocks(&params);
  call.sum_parts();
}

}  // namespace wootz::detail::cuda
