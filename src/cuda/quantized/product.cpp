// The launches of a plan that decodes as it multiplies.

#include "cuda/quantized/coded.h"
#include "cuda/quantized/plan.h"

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

void launch_gemv(const QuantizedProblem& problem, GemmSetup& setup, Queue& queue) {
  const GemmCall call(setup, queue);
  const GemmProblem& gemm = setup.problem;
  const TileShape& tile = setup.plan.tile;
  const kernels::CodedGemvParams params{
      .x = setup.a.stored.array,
      .weights = coded_arrays(problem.weights, words_of(problem.weights)),
      .output = call.output,
      .batch = batch_axes(gemm.batch, setup.a.stored, setup.b.stored, setup.c, setup.out),
      .column_tiles = divisor(setup.work.cluster_columns()),
      .runs = static_cast<uint32>(gemm.k / kernels::gemv_run)};
  const auto describe = [&] {
    KernelText text({"CodedGemv", "kernels/quantized/coded_gemv.cuh"});
    return add_fusion(text, gemm)
        .type("Format", spell(problem.weights))
        .type("Element", gemm.a.dtype)
        .constant("warps", tile.warps());
  };
  queue.launch(
      describe,
      {32 * tile.warps(), 4 * tile.warps() * tile.rows * tile.columns, tile.resident_blocks},
      call.most_tiles, params);
}

}  // namespace

void enqueue(const QuantizedProblem& problem, const CodedPlan& plan, Queue& queue) {
  const GemmStacks arrays = arrays_of(problem);
  GemmSetup setup = setup_of(problem, arrays, plan, queue.gpu);
  if (plan.loop == Loop::own) return launch_gemv(problem, setup, queue);
  const auto exchange = [&](LoopParts& parts) { exchange_decoding(problem, setup, parts); };
  const auto with_weights = [&]<class Scheduler>(const Scheduler& scheduler,
                                                 auto... /*listed_rows*/) {
    return kernels::CodedScheduler<Scheduler>{
        scheduler, coded_arrays(problem.weights, words_of(problem.weights))};
  };
  launch_coded(problem.product, arrays, setup, plan, queue, exchange, with_weights);
}

}  // namespace wootz::detail::cuda
