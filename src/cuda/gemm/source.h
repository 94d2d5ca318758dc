#pragma once

#include "cuda/gemm/setup.h"
#include "cuda/planning/kernel_text.h"

namespace wootz::detail::cuda {

/// The parts that an operator may exchange. They can name the Config's TileA, TileB, MMA, Fused and
/// Scheduler.
struct LoopParts {
  /// Those of a plain product.
  explicit LoopParts(const GemmSetup& setup);

  Part mma, scheduler, loader_a, loader_b, k_step, epilogue;
};

KernelText loop_text(const GemmSetup& setup, const LoopParts& parts, bool claims_tiles);

// For kernels of an operator's own.
void add_operand_tiles(KernelText& text, const GemmSetup& setup);
Part strided_loader(const Operand& operand, char side, int threads, const char* fetch = "lines");
Part block_mma(const GemmPlan& plan, int warp_rows, int warp_columns);
/// The Config's `Fused`, and the user's function.
KernelText& add_fusion(KernelText& text, const GemmProblem& problem);

}  // namespace wootz::detail::cuda
