#include "cuda/gemm/launch.h"

#include "cuda/gemm/arguments.h"
#include "cuda/gemm/source.h"
#include "cuda/runtime/scratch.h"

namespace wootz::detail::cuda {
namespace {

using kernels::StridedArray;

/// One call: its scratch memory, and its kernels queued in the order of kernel_sources().
class Call {
 public:
  Call(const GemmProblem& problem, const GemmPlan& plan, const GpuProperties& gpu,
       const Kernel* kernels, const Context& context)
      : setup_(problem, plan, gpu), next_kernel_(kernels), context_(context) {}

  void run() {
    const GemmProblem& problem = setup_.problem;
    const GemmPlan& plan = setup_.plan;
    GemmStacks& stacks = setup_.stacks;
    const std::int64_t part_pitch = ceil_div<std::int64_t>(problem.n, 8) * 8;
    const std::size_t a_bytes = plan.repack_a ? copy_bytes(stacks.a) : 0;
    const std::size_t b_bytes = plan.repack_b ? copy_bytes(stacks.b) : 0;
    const std::size_t part_bytes =
        plan.splits > 1 ? 4 * part_pitch * problem.m * problem.batch_count() * plan.splits : 0;
    const Scratch scratch(a_bytes + b_bytes + part_bytes, problem.device, context_);

    if (plan.repack_a) {
      stacks.a.array.data = scratch.data();
      repack(setup_.given.a, stacks.a);
    }
    if (plan.repack_b) {
      stacks.b.array.data = scratch.data() + a_bytes;
      repack(setup_.given.b, stacks.b);
    }
    StridedArray parts{};
    if (plan.splits > 1) {
      parts = {scratch.data() + a_bytes + b_bytes, part_pitch, 1, part_pitch * problem.m};
    }
    if (plan.loop != Loop::dots) tiles(parts);
    if (plan.loop == Loop::dots) dots(stacks.a.array, problem.k, plan, parts, 1);
    if (plan.splits > 1) dots(parts, plan.splits, sum_of_parts(setup_), {}, kernels::part_width);
  }

 private:
  static std::size_t copy_bytes(const Stack& copy) {
    return ceil_div<std::size_t>(copy.array.batch_stride * copy.span * size_of(copy.dtype), 256) *
           256;
  }

  void launch(LaunchShape shape, const void* params) {
    shape.overlaps_prior = setup_.gpu.hopper;
    (next_kernel_++)->launch(shape, context_.stream, params);
  }

  kernels::BatchAxes batch() const {
    const auto& [a, b, c, out] = setup_.stacks;
    return batch_axes(setup_.problem.batch, a, b, c, out);
  }

  void repack(const Stack& original, const Stack& copy) {
    const Stack from = copy.row_major() ? original : original.transposed();
    const Stack to = as_stored(copy);
    Dims batch_shape = setup_.problem.batch;
    for (int axis = 0; axis < batch_shape.size(); ++axis) {
      if (to.steps[axis] == 0) batch_shape[axis] = 1;
    }
    const kernels::DenseWork work{from.rows, from.columns, to.span, kernels::repack_tile_rows,
                                  kernels::repack_tile_columns};
    const kernels::RepackParams params{
        {from.array, from.rows, from.columns, from.aligned_rows(16), false},
        to.array,
        {work, batch_axes(batch_shape, from, from, from, to)}};

    launch({.blocks = static_cast<unsigned>(work.tiles()),
            .threads = kernels::repack_threads,
            .shared_bytes = static_cast<unsigned>(
                kernels::repack_shared_bytes(size_of(setup_.repack_element())))},
           &params);
  }

  void tiles(const StridedArray& parts) {
    launch_tiles(setup_, kernels::DenseScheduler(setup_.work, batch()), parts, *next_kernel_++,
                 context_);
  }

  void dots(const StridedArray& a, std::int64_t depth, const GemmPlan& plan,
            const StridedArray& parts, int width) {
    const kernels::DotParams params{
        .a = a,
        .b = setup_.stacks.b.array,
        .output = output_params(setup_, parts),
        .matrices = setup_.problem.batch_count(),
        .depth = depth,
        .split_depth = ceil_div<std::int64_t>(depth, 64 * std::int64_t{plan.splits}) * 64,
        .splits = static_cast<uint32>(plan.splits),
        .first_k_bit = static_cast<uint32>(plan.k_along_lanes ? 0 : 8 - plan.k_bits),
        .k_bits = static_cast<uint32>(plan.k_bits),
        .batch = batch()};
    launch({.blocks = static_cast<unsigned>(dot_blocks(setup_.problem, plan, width)),
            .threads = kernels::dot_threads,
            .shared_bytes = kernels::dot_shared_bytes},
           &params);
  }

  GemmSetup setup_;
  const Kernel* next_kernel_;
  const Context& context_;
};

}  // namespace

LoadedGemm::LoadedGemm(const GemmProblem& problem, const GemmPlan& plan) : plan_(plan) {
  const GemmProblem oriented = plan.transposed ? problem.transposed() : problem;
  const GemmSetup setup(oriented, plan, gpu_properties(problem.device.index));
  for (const KernelSource& source : kernel_sources(setup)) {
    kernels_.push_back(Kernel::load(problem.device.index, source));
  }
}

void LoadedGemm::launch(const GemmProblem& problem, const Context& context) const {
  const GemmProblem oriented = plan_.transposed ? problem.transposed() : problem;
  Call(oriented, plan_, gpu_properties(problem.device.index), kernels_.data(), context).run();
}

}  // namespace wootz::detail::cuda
