#pragma once

#include "cuda/gemm/source.h"
#include "cuda/planning/tile_counter.h"

namespace wootz::detail::cuda {

/// How the threads of kernels::DotProducts share out K.
struct DotShares {
  int k_bits = 0;              ///< 2^k_bits threads share an output,
  bool k_along_lanes = false;  ///< and they are neighbours.
};

/// The grid of that kernel, without splits, if its threads each have `width` columns.
std::int64_t dot_blocks(const GemmProblem& problem, DotShares shares, int width = 1);

/// The launches that products have in common, for one call.
class GemmCall {
 public:
  /// Points the setup's copies at scratch memory. The arguments must outlive this.
  GemmCall(GemmSetup& setup, Queue& queue, std::size_t table_bytes = 0);

  kernels::DenseScheduler scheduler() const { return {setup_.work, batch()}; }
  kernels::MappedOperand mapped(const Operand& operand) const;
  kernels::StridedOperand strided(const Operand& operand) const;

  /// Launches the main loop. `exchange` puts the operator's parts into a LoopParts.
  template <class Scheduler, class A, class B>
  void launch_loop(const auto& exchange, const Scheduler& scheduler, const A& a, const B& b) {
    if (claimed_tiles == nullptr && wants_counter()) claimed_tiles = cleared_counter(queue_);
    const kernels::GemmParams<Scheduler, A, B> params{a, b, epilogue(), scheduler, claimed_tiles};
    const auto describe = [&] {
      LoopParts parts(setup_);
      exchange(parts);
      return loop_text(setup_, parts, claimed_tiles != nullptr);
    };
    const Kernel kernel = queue_.next_kernel(describe, setup_.block);
    kernel.launch(loop_shape(kernel), queue_.context.stream, &params);
  }

  /// The same, with the usual parameters of B, or of both operands.
  void launch_loop(const auto& exchange, const auto& scheduler, const auto& a) {
    if (setup_.plan.loop != Loop::hopper)
      return launch_loop(exchange, scheduler, a, strided(setup_.b));
    launch_loop(exchange, scheduler, a, mapped(setup_.b));
  }
  void launch_loop(const auto& exchange, const auto& scheduler) {
    if (setup_.plan.loop != Loop::hopper)
      return launch_loop(exchange, scheduler, strided(setup_.a));
    launch_loop(exchange, scheduler, mapped(setup_.a));
  }

  /// Launches the whole product as dot products.
  void launch_dots(DotShares shares);

  // These do nothing unless the plan needs it.
  void repack_operands();
  void sum_parts(const kernels::Pick* picks = nullptr);

  kernels::OutputParams output;
  std::byte* tables;        ///< The `table_bytes` that the caller asked for.
  std::int64_t most_tiles;  ///< Of the main loop.
  /// An operator whose tiles differ in length sets it to a counter that its first kernel clears.
  uint32* claimed_tiles = nullptr;

 private:
  kernels::BatchAxes batch() const;
  kernels::EpilogueParams epilogue() const;
  bool wants_counter() const;
  LaunchShape loop_shape(const Kernel& kernel) const;
  void repack(const Operand& operand);
  void dots(DotShares shares, bool adds_parts, const kernels::Pick* picks = nullptr);

  const GemmSetup& setup_;
  Queue& queue_;
};

}  // namespace wootz::detail::cuda
