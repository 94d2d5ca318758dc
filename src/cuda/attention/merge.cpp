#include "cuda/attention/merge.h"

#include <span>

#include "cuda/attention.h"
#include "cuda/attention/source.h"
#include "cuda/runtime/scratch.h"
#include "wootz/error.h"

namespace wootz::detail::cuda {
namespace {

using Parts = std::span<const MergeProblem::Part>;

std::int64_t row_warps(const MergeProblem& problem) {
  return problem.batch * problem.heads * problem.queries *
         ceil_div<std::int64_t>(problem.value_depth, kernels::merge_columns);
}

/// `params` has its parts and outputs.
void launch_merge(kernels::MergeParams params, const MergeProblem& problem, const Kernel& kernel,
                  const Context& context) {
  const GpuProperties& gpu = gpu_properties(problem.device.index);
  constexpr std::int64_t block_warps = kernels::merge_threads / 32;
  const std::int64_t warps = row_warps(problem);
  // A warp has four parts in flight. More are shared out, until the card is full.
  while (1 << params.share_bits < block_warps && params.count > 4 << params.share_bits &&
         warps << params.share_bits < 16 * gpu.multiprocessors)
    ++params.share_bits;
  params.batch = problem.batch;
  params.heads = problem.heads;
  params.queries = problem.queries;
  params.columns = problem.value_depth;
  kernel.launch({.blocks = static_cast<unsigned>(ceil_div(warps << params.share_bits, block_warps)),
                 .threads = kernels::merge_threads,
                 .shared_bytes = kernels::merge_shared_bytes,
                 .overlaps_prior = gpu.hopper},
                context.stream, &params);
}

void merge_run(const MergeProblem& problem, Parts parts, const kernels::HeadArray& out,
               const kernels::HeadArray& lse, const Kernel& kernel, const Context& context) {
  kernels::MergeParams params{};
  for (const MergeProblem::Part& part : parts)
    params.parts[params.count++] = {head_array(part.output), head_array(part.lse), {}};
  params.out = out;
  params.lse = lse;
  launch_merge(params, problem, kernel, context);
}

/// Each has one type, and fits in a launch's parameters.
std::vector<Parts> runs_of(Parts parts) {
  std::vector<Parts> runs;
  while (!parts.empty()) {
    std::size_t size = 1;
    while (size < std::min<std::size_t>(parts.size(), kernels::most_merged_parts) &&
           parts[size].output.dtype == parts[0].output.dtype)
      ++size;
    runs.push_back(parts.first(size));
    parts = parts.subspan(size);
  }
  return runs;
}

}  // namespace

StackedParts::StackedParts(const MergeProblem& problem, std::int64_t count)
    : problem_(problem),
      count_(count),
      rows_(problem.batch * problem.heads * problem.queries),
      pitch_(round_up<std::int64_t>(problem.value_depth, 8)) {}

std::size_t StackedParts::bytes() const { return 4 * count_ * rows_ * (pitch_ + 2); }

kernels::MergePart StackedParts::in(std::byte* memory, std::int64_t first) const {
  const auto array = [&](std::int64_t columns_before, std::int64_t pitch,
                         std::int64_t column_stride) {
    float* data =
        reinterpret_cast<float*>(memory) + rows_ * (count_ * columns_before + first * pitch);
    return kernels::HeadArray{data, problem_.heads * problem_.queries * pitch,
                              problem_.queries * pitch, pitch, column_stride};
  };
  return {array(0, pitch_, 1), array(pitch_, 1, 0), array(pitch_ + 1, 1, 0)};
}

void StackedParts::merge(const kernels::MergePart& parts, const Kernel& kernel,
                         const Context& context) const {
  kernels::MergeParams params{};
  params.parts[0] = parts;
  params.out = head_array(problem_.out);
  params.lse = head_array(problem_.lse);
  params.count = static_cast<int>(count_);
  params.is_stacked = true;
  launch_merge(params, problem_, kernel, context);
}

void merge_attention(const MergeProblem& problem, const Context& context) {
  const int device = problem.device.index;
  gpu_properties(device);
  const DeviceScope scope(device);
  if (row_warps(problem) > grid_limit) {
    throw ValueError(
        "merge_attention: on a GPU, the result must have under 2^31 rows; split the call");
  }
  const auto kernel = [&](DType from, DType to) {
    return Kernel::load(device, merge_source(from, to));
  };
  const std::vector<Parts> runs = runs_of(problem.parts);
  if (runs.size() == 1) {
    return merge_run(problem, runs[0], head_array(problem.out), head_array(problem.lse),
                     kernel(runs[0][0].output.dtype, problem.out.dtype), context);
  }
  const StackedParts stack(problem, std::ssize(runs));
  const Scratch scratch(stack.bytes(), problem.device, context);
  for (std::int64_t i = 0; i < std::ssize(runs); ++i) {
    const kernels::MergePart to = stack.in(scratch.data(), i);
    merge_run(problem, runs[i], to.values, to.lse, kernel(runs[i][0].output.dtype, DType::float32),
              context);
  }
  kernels::MergePart merged = stack.in(scratch.data());
  merged.totals = {};
  stack.merge(merged, kernel(DType::float32, problem.out.dtype), context);
}

}  // namespace wootz::detail::cuda
