#include <bit>

#include "cuda/gemm/call.h"
#include "cuda/masked/plan.h"
#include "cuda/masked/tables.h"
#include "cuda/operators.h"

namespace wootz::detail::cuda {
namespace {

/// For a MaskedTmaLoader, whose slices are square. Each of `sharers` blocks loads a part of each.
kernels::MappedOperand sliced(const Operand& operand, int sharers = 1) {
  return {encode_tensor_map(tiled(as_stored(operand.stored), 64 / sharers)),
          {},
          operand.stored.rows,
          false};
}

void enqueue_loop(const MaskedProblem& problem, const MaskedPlan& plan, GemmSetup& setup,
                  Queue& queue) {
  const MaskTables tables(problem, plan.tile, plan.depth(problem.gemm.a.dtype), plan.cell);
  GemmCall call(setup, queue, tables.bytes());
  const kernels::ScanParams scan = tables.scan_params(call.tables);
  const auto& [a, b, out] = scan.scans;
  queue.launch(
      [] {
        return KernelText({"ScanMasks", "kernels/masked/scan_masks.cuh"});
      },
      {kernels::scan_threads}, a.blocks + b.blocks + out.blocks, scan);
  call.repack_operands();

  const auto exchange = [&](LoopParts& parts) {
    const std::string cells = join("Cells<TileA, TileB, ", plan.cell, ">");
    parts.scheduler = {join("MaskedScheduler<", cells, ", ", plan.has_whole_rows, ">"),
                       "kernels/masked/masked_scheduler.cuh"};
    parts.k_step = {join("MaskedStep<MMA, ", cells, ", ", plan.scales_a, ", ", plan.scales_b, ", ",
                         plan.has_whole_rows, ">"),
                    "kernels/masked/masked_step.cuh"};
    if (plan.loop != Loop::hopper) return;
    const char* header = "kernels/masked/masked_tma_loader.cuh";
    parts.loader_a = {join("MaskedTmaLoader<TileA, tile::Side::a, ", cells, ">"), header};
    if (plan.has_whole_rows) return;
    parts.loader_b = {join("MaskedTmaLoader<TileB, tile::Side::b, ", cells, ">"), header};
  };
  const kernels::MaskedSchedule schedule{call.scheduler(), a.table, b.table, out.table,
                                         tables.batch()};
  call.claimed_tiles = scan.claimed_tiles;
  if (plan.loop != Loop::hopper) return call.launch_loop(exchange, schedule);
  call.launch_loop(exchange, schedule, sliced(setup.a, static_cast<int>(plan.cluster.columns())),
                   plan.has_whole_rows ? call.mapped(setup.b) : sliced(setup.b));
}

void enqueue_gemv(const MaskedProblem& problem, GemmSetup& setup, Queue& queue) {
  GemmCall call(setup, queue);
  const MaskStacks stacks(problem);
  const auto& [a, b, out] = stacks.masks;
  const kernels::MaskedGemvParams params{
      .a = call.strided(setup.a),
      .b = call.strided(setup.b),
      .output = call.output,
      .scheduler = call.scheduler(),
      .a_mask = stacks.array(0),
      .b_mask = stacks.array(1),
      .out_mask = stacks.array(2),
      .mask_batch = batch_axes(problem.gemm.batch, a, b, out, out),
      .block_bits = std::countr_zero(static_cast<unsigned>(problem.block_size))};
  const auto describe = [&] {
    KernelText text({"MaskedGemv", "kernels/masked/masked_gemv.cuh"});
    add_operand_tiles(text, setup);
    return text.part("LoaderA", strided_loader(setup.a, 'a', 32, "exact"))
        .part("LoaderB", strided_loader(setup.b, 'b', 32, "exact"))
        .part("MMA", block_mma(setup.plan, 1, 1))
        .type("Out", setup.out.dtype)
        .constant("warps", setup.plan.tile.warps());
  };
  queue.launch(describe, setup.block, call.most_tiles, params);
  call.sum_parts();
}

}  // namespace

void enqueue(const MaskedProblem& problem, const MaskedPlan& plan, Queue& queue) {
  const MaskedProblem turned = oriented(problem, plan);
  GemmSetup setup = setup_of(turned, plan, queue.gpu);
  plan.loop == Loop::own ? enqueue_gemv(turned, setup, queue)
                         : enqueue_loop(turned, plan, setup, queue);
}

void block_masked_mm(const MaskedProblem& problem, const Context& context) {
  run_planned(problem, problem.gemm.device, context);
}

}  // namespace wootz::detail::cuda
