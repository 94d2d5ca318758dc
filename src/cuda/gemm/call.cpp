#include "cuda/gemm/call.h"

namespace wootz::detail::cuda {
namespace {

using kernels::StridedArray;

std::size_t copy_bytes(const Stack& copy) {
  return ceil_div<std::size_t>(copy.array.batch_stride * copy.span * size_of(copy.dtype), 256) *
         256;
}

std::int64_t part_pitch(const GemmProblem& problem) { return round_up(problem.n, 8); }

std::size_t part_bytes(const GemmProblem& problem, int splits) {
  return splits > 1 ? 4 * part_pitch(problem) * problem.m * problem.batch_count() * splits : 0;
}

}  // namespace

GemmCall::GemmCall(const GemmSetup& setup, std::span<const Kernel> kernels, const Context& context,
                   std::size_t table_bytes)
    : setup_(setup),
      next_kernel_(kernels.data()),
      context_(context),
      a_bytes_(setup.plan.repack_a ? copy_bytes(setup.stacks.a) : 0),
      b_bytes_(setup.plan.repack_b ? copy_bytes(setup.stacks.b) : 0),
      part_bytes_(part_bytes(setup.problem, setup.plan.splits)),
      scratch_(a_bytes_ + b_bytes_ + part_bytes_ + table_bytes, setup.problem.device, context) {
  if (setup.plan.repack_a) setup_.stacks.a.array.data = scratch_.data();
  if (setup.plan.repack_b) setup_.stacks.b.array.data = scratch_.data() + a_bytes_;
}

StridedArray GemmCall::parts() const {
  if (part_bytes_ == 0) return {};
  const std::int64_t pitch = part_pitch(setup_.problem);
  return {scratch_.data() + a_bytes_ + b_bytes_, pitch, 1, pitch * setup_.problem.m};
}

kernels::BatchAxes GemmCall::batch() const {
  const auto& [a, b, c, out] = setup_.stacks;
  return batch_axes(setup_.problem.batch, a, b, c, out);
}

void GemmCall::launch(LaunchShape shape, const void* params) {
  shape.overlaps_prior = setup_.gpu.hopper;
  (next_kernel_++)->launch(shape, context_.stream, params);
}

void GemmCall::launch_blocks(const void* params) {
  launch(main_loop_shape(setup_, setup_.work.tiles(), *next_kernel_), params);
}

void GemmCall::launch_dots() {
  dots(setup_.stacks.a.array, setup_.problem.k, setup_.plan, parts(), 1);
}

void GemmCall::repack_operands() {
  if (setup_.plan.repack_a) repack(setup_.given.a, setup_.stacks.a);
  if (setup_.plan.repack_b) repack(setup_.given.b, setup_.stacks.b);
}

void GemmCall::sum_parts() {
  const int splits = setup_.plan.splits;
  if (splits > 1) dots(parts(), splits, sum_of_parts(setup_), {}, kernels::part_width);
}

void GemmCall::repack(const Stack& original, const Stack& copy) {
  const Stack from = copy.row_major() ? original : original.transposed();
  const Stack to = as_stored(copy);
  const kernels::DenseWork work{from.rows, from.columns, to.span, kernels::repack_tile_rows,
                                kernels::repack_tile_columns};
  const kernels::RepackParams params{
      {from.array, from.rows, from.columns, from.aligned_rows(16), false},
      to.array,
      {work, batch_axes(to.distinct_shape(setup_.problem.batch), from, from, from, to)}};

  launch({.blocks = static_cast<unsigned>(work.tiles()),
          .threads = kernels::repack_threads,
          .shared_bytes = static_cast<unsigned>(
              kernels::repack_shared_bytes(size_of(setup_.repack_element())))},
         &params);
}

void GemmCall::dots(const StridedArray& a, std::int64_t depth, const GemmPlan& plan,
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

}  // namespace wootz::detail::cuda
