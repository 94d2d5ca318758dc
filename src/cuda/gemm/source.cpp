#include "cuda/gemm/source.h"

#include "cuda/planning/user_code.h"

namespace wootz::detail::cuda {
namespace {

std::string addend_type(const GemmSetup& setup) {
  if (setup.addend == Addend::none) return "NoAddend";
  if (setup.addend == Addend::bias) return "BiasAddend<MMA, Fused::C>";
  if (setup.addend == Addend::ring) return "RingAddend<MMA, Fused::C, TileA, TileB>";
  return join("GlobalAddend<MMA, Fused::C, ", setup.addend == Addend::pairs, ", ",
              setup.needs.rows == Rows::listed, ">");
}

Part epilogue_part(const GemmSetup& setup) {
  constexpr std::array rows{"strided", "listed", "placed"};
  // Storing parts ties the accumulators to even and odd registers. Adding a second set to them then
  // meets in the register banks, which costs 10%.
  const bool serves_splits = !setup.needs.reads_tables && !setup.needs.doubles_accumulators;
  return {join("kernels::Epilogue<MMA, Fused, ", addend_type(setup),
               ", StagedStore<MMA, Fused::Out, Scheduler, StagingOptions{.tma = ", setup.tma_store,
               ", .deferred = ", setup.deferred_store, ", .buffers = ", setup.store_buffers,
               ", .rows = Rows::", rows.at(static_cast<int>(setup.needs.rows)), ", .turned = ",
               setup.turned_store, "}>, ", serves_splits || setup.plan.splits > 1, ">"),
          "kernels/loops/epilogue.cuh"};
}

std::string tile_and_side(char side) {
  return join(side == 'a' ? "TileA" : "TileB", ", tile::Side::", side);
}

Part usual_loader(const GemmSetup& setup, const Operand& operand, char side) {
  if (setup.plan.loop != Loop::hopper) return strided_loader(operand, side, setup.block.threads);
  return {join("TmaLoader<", tile_and_side(side), ", ", setup.needs.cuts_k_anywhere, ">"),
          "kernels/loops/tma_loader.cuh"};
}

Part usual_mma(const GemmPlan& plan) {
  const bool is_hopper = plan.loop == Loop::hopper;
  const TileShape& tile = plan.tile;
  if (plan.b_in_registers) {
    // Deeper slices wait less often, and take more registers.
    const bool is_deep = tile.depth_bytes > 128 && tile.resident_blocks * tile.warps() <= 12;
    const std::string shape = join("RegisterMMA<TileA, ", tile.columns, ", ", tile.warps());
    return {is_hopper ? join("Hopper", shape, ", ", is_deep ? 128 : 64, ">")
                      : join("Portable", shape, ">"),
            "kernels/loops/register_mma.cuh"};
  }
  if (!is_hopper) return block_mma(plan, tile.warp_rows, tile.warp_columns);
  return {join("tile::WarpgroupMMA<TileA, TileB, ", tile.warps() / 4, ", ", tile.columns, ">"),
          "tile/warpgroup_mma.cuh"};
}

Part usual_scheduler(const GemmPlan& plan) {
  if (plan.pairs_pieces) return {"PieceScheduler", "kernels/loops/split_float.cuh"};
  return {"DenseScheduler", "kernels/loops/scheduler.h"};
}

Part usual_step(const GemmSetup& setup) {
  const GemmPlan& plan = setup.plan;
  if (plan.b_in_registers)
    return {"RegisterStep<MMA, FloatReader>", "kernels/loops/register_step.cuh"};
  if (plan.pairs_pieces)
    return {join("PiecePairStep<MMA, ", plan.loop == Loop::hopper, ">"),
            "kernels/loops/split_float.cuh"};
  if (plan.makes_pieces()) return {"SplitFloatStep<MMA>", "kernels/loops/split_float.cuh"};
  if (setup.lags()) return {"LaggingStep<MMA>", "kernels/loops/lagging_step.cuh"};
  return {"PlainStep<MMA>", "kernels/loops/plain_step.cuh"};
}

}  // namespace

LoopParts::LoopParts(const GemmSetup& setup)
    : mma(usual_mma(setup.plan)),
      scheduler(usual_scheduler(setup.plan)),
      loader_a(usual_loader(setup, setup.a, 'a')),
      loader_b(usual_loader(setup, setup.b, 'b')),
      k_step(usual_step(setup)),
      epilogue(epilogue_part(setup)) {}

KernelText loop_text(const GemmSetup& setup, const LoopParts& parts, bool claims_tiles) {
  const GemmPlan& plan = setup.plan;
  const bool is_hopper = plan.loop == Loop::hopper;
  KernelText text(is_hopper ? Part{"HopperGemm", "kernels/loops/hopper_gemm.cuh"}
                            : Part{"PortableGemm", "kernels/loops/portable_gemm.cuh"});
  add_operand_tiles(text, setup);
  text.part("MMA", parts.mma);
  if (is_hopper) {
    text.constant("pingpong", plan.tile.pingpong)
        .constant("claims_tiles", claims_tiles)
        .constant("loads_apart", setup.loads_apart)
        .constant("resident_blocks", setup.block.resident_blocks)
        .constant("producer_registers",
                  setup.needs.producer_registers.value_or(plan.tile.warps() > 8 ? 32 : 40));
  } else {
    text.constant("interleaves", setup.interleaves());
  }
  // The kernel that adds up the parts of a split K does all that is fused.
  add_fusion(text, plan.splits > 1 ? GemmProblem{.out = setup.problem.out} : setup.problem);
  Part scheduler = parts.scheduler;
  if (plan.cluster_splits > 1) scheduler.type = join("ClusterSplitScheduler<", scheduler.type, ">");
  return text.part("Scheduler", scheduler)
      .part("LoaderA", parts.loader_a)
      .part("LoaderB", parts.loader_b)
      .part("KStep", parts.k_step)
      .part("Epilogue", parts.epilogue);
}

void add_operand_tiles(KernelText& text, const GemmSetup& setup) {
  const auto tile = [&](const Operand& operand) {
    return join("tile::OperandTile<", spell(operand.element), ", ", operand.extent,
                ", tile::Major::", operand.k_major ? "k" : "mn", ", ", operand.depth, ">");
  };
  text.type("TileA", tile(setup.a)).type("TileB", tile(setup.b)).constant("stages", setup.stages);
}

Part strided_loader(const Operand& operand, char side, int threads, const char* fetch) {
  constexpr std::array accesses{"aligned", "contiguous", "elements"};
  return {join("StridedLoader<", tile_and_side(side), ", ", threads,
               ", Access::", accesses.at(static_cast<int>(operand.access)), ", ",
               spell(operand.stored.dtype), ", ptx::Fetch::", fetch, ">"),
          "kernels/loops/strided_loader.cuh"};
}

Part block_mma(const GemmPlan& plan, int warp_rows, int warp_columns) {
  return {join("tile::BlockMMA<TileA, TileB, ", warp_rows, ", ", warp_columns, ", ",
               spell(plan.arithmetic), ">"),
          "tile/block_mma.cuh"};
}

KernelText& add_fusion(KernelText& text, const GemmProblem& problem) {
  const std::string user =
      problem.epilogue != nullptr ? join(", user::Function, ", problem.is_transposed) : "";
  return text.user_code(epilogue_source(problem.epilogue))
      .type("Fused", join("Fusion<", spell(problem.out.dtype), ", ", problem.alpha != 1.0F, ", ",
                          problem.has_c() ? spell(problem.c.dtype) : "void", ", ",
                          spell(problem.activation), user, ">"));
}

}  // namespace wootz::detail::cuda
