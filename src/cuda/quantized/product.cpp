// The launches of a plan that decodes in its loop.

#include "cuda/quantized/coded.h"
#include "cuda/quantized/plan.h"
#include "cuda/routing/routed_call.h"

namespace wootz::detail::cuda {
namespace {

void exchange_decoding(const QuantizedProblem& problem, const GemmSetup& setup, LoopParts& parts) {
  const GemmPlan& plan = setup.plan;
  const std::string format = spell(problem.weights);
  parts.scheduler.type = "CodedScheduler<kernels::" + parts.scheduler.type + ">";
  parts.loader_b = {plan.loop == Loop::hopper
                        ? join("TmaCodeLoader<TileB, ", format, ">")
                        : join("CodeLoader<TileB, ", format, ", ", setup.block.threads, ">"),
                    "kernels/quantized/code_loaders.cuh"};
  if (setup.b.stored.dtype != DType::uint32)
    parts.loader_b.type = join("ByteLoader<TileB, ", setup.block.threads, ">");
  if (plan.b_in_registers) {
    parts.k_step = {join("RegisterStep<MMA, CodeReader<MMA, ", format, ", TileA::Element, ",
                         problem.packs_k, ", ", has_paired_terms(problem.weights), ">>"),
                    "kernels/quantized/code_reader.cuh"};
    return;
  }
  const char* const header = "kernels/quantized/float_step.cuh";
  parts.mma = {join("DecodingMMA<TileA, TileB, ", format, ", ", plan.tile.columns, ", ",
                    spell(plan.arithmetic), ">"),
               header};
  parts.k_step = {join("DecodingFloatStep<MMA, ", format, ">"), header};
}

}  // namespace

void enqueue(const QuantizedProblem& problem, const QuantizedPlan& plan, Queue& queue) {
  const GemmStacks arrays = arrays_of(problem);
  GemmSetup setup = setup_of(problem, arrays, plan, queue.gpu);
  const auto exchange = [&](LoopParts& parts) { exchange_decoding(problem, setup, parts); };
  const auto with_weights = [&]<class Scheduler>(const Scheduler& scheduler,
                                                 auto... /*listed_rows*/) {
    return kernels::CodedScheduler<Scheduler>{
        scheduler, coded_arrays(problem.weights, words_of(problem.weights))};
  };
  if (plan.schedule) {
    const Routes routes{problem.product};
    return RoutedCall(routes, arrays, setup, *plan.schedule, queue).launch(exchange, with_weights);
  }
  GemmCall call(setup, queue);
  call.launch_loop(exchange, with_weights(call.scheduler()));
  call.sum_parts();
}

}  // namespace wootz::detail::cuda
