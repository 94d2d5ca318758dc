#pragma once

#include <vector>

#include "cuda/gemm/arguments.h"
#include "cuda/runtime/scratch.h"

namespace wootz::detail::cuda {

/// One call of a plan: its scratch memory, and its kernels, which must be queued in the order of
/// kernel_sources(). All arguments must outlive it.
class GemmCall {
 public:
  /// `problem` is already transposed if the plan says so.
  GemmCall(const GemmProblem& problem, const GemmPlan& plan, const std::vector<Kernel>& kernels,
           const Context& context, std::size_t table_bytes = 0)
      : GemmCall({problem, plan, gpu_properties(problem.device.index)}, kernels, context,
                 table_bytes) {}

  GemmCall(const GemmSetup& setup, std::span<const Kernel> kernels, const Context& context,
           std::size_t table_bytes = 0);

  const GemmSetup& setup() const { return setup_; }
  /// The `table_bytes` that the caller asked for.
  std::byte* tables() const { return scratch_.data() + a_bytes_ + b_bytes_ + part_bytes_; }
  /// Null unless K is split.
  kernels::StridedArray parts() const;
  kernels::BatchAxes batch() const;
  kernels::DenseScheduler scheduler() const { return {setup_.work, batch()}; }

  /// Queues the next kernel.
  void launch(LaunchShape shape, const void* params);

  /// The same, with the grid of the main loop.
  void launch_blocks(const void* params);

  template <class Scheduler>
  void launch_main_loop(const Scheduler& scheduler) {
    launch_tiles(setup_, scheduler, parts(), *next_kernel_++, context_);
  }

  void launch_dots();

  // These do nothing unless the plan needs it.
  void repack_operands();
  void sum_parts();

 private:
  void repack(const Stack& original, const Stack& copy);
  void dots(const kernels::StridedArray& a, std::int64_t depth, const GemmPlan& plan,
            const kernels::StridedArray& parts, int width);

  GemmSetup setup_;
  const Kernel* next_kernel_;
  const Context& context_;
  std::size_t a_bytes_;
  std::size_t b_bytes_;
  std::size_t part_bytes_;
  Scratch scratch_;
};

}  // namespace wootz::detail::cuda
