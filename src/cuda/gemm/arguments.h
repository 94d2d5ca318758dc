#pragma once

// The parameters and the grid of the two main loops, whatever their scheduler.

#include "cuda/gemm/setup.h"
#include "cuda/runtime/kernel.h"
#include "cuda/runtime/tensor_map.h"
#include "wootz/context.h"

namespace wootz::detail::cuda {

/// Contiguous rows, in boxes that are 128 bytes wide.
TiledLayout tiled(const Stack& stack, int box_rows);

kernels::MappedOperand mapped_operand(const GemmSetup& setup, Side side);
kernels::StridedOperand strided_operand(const GemmSetup& setup, Side side);

/// `parts` is null unless K is split.
kernels::OutputParams output_params(const GemmSetup& setup, const kernels::StridedArray& parts);
kernels::EpilogueParams epilogue_params(const GemmSetup& setup, const kernels::StridedArray& parts);

LaunchShape main_loop_shape(const GemmSetup& setup, std::int64_t tiles, const Kernel& kernel);

/// Queues the main loop, over operands that are read in place.
template <class Scheduler>
void launch_tiles(const GemmSetup& setup, const Scheduler& scheduler,
                  const kernels::StridedArray& parts, const Kernel& kernel,
                  const Context& context) {
  const auto launch = [&]<class Operand>(Operand (*operand)(const GemmSetup&, Side)) {
    const kernels::GemmParams<Scheduler, Operand, Operand> params{
        operand(setup, Side::a), operand(setup, Side::b), epilogue_params(setup, parts), scheduler};
    kernel.launch(main_loop_shape(setup, setup.work.tiles(), kernel), context.stream, &params);
  };
  setup.plan.loop == Loop::hopper ? launch(mapped_operand) : launch(strided_operand);
}

}  // namespace wootz::detail::cuda
