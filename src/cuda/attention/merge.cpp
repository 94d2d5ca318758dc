#include "cuda/attention/merge.h"

#include <span>

#include "cuda/operators.h"
#include "wootz/error.h"

namespace wootz::detail::cuda {
namespace {

using Parts = std::span<const MergeProblem::Part>;

std::int64_t row_warps(const MergeProblem& problem) {
  return problem.batch * problem.heads * problem.queries *
         ceil_div<std::int64_t>(problem.value_depth, kernels::merge_columns);
}

/// `params` has its parts and outputs.
void launch_merge(kernels::MergeParams params, const MergeProblem& problem, DType from, DType to,
                  Queue& queue, bool has_split = false) {
  constexpr std::int64_t block_warps = kernels::merge_threads / 32;
  const std::int64_t warps = row_warps(problem);
  // A warp has four parts in flight. More are shared out, until the card is full.
  while (1 << params.share_bits < block_warps && params.count > 4 << params.share_bits &&
         warps << params.share_bits < 16 * queue.gpu.multiprocessors)
    ++params.share_bits;
  params.batch = problem.batch;
  params.heads = problem.heads;
  params.queries = problem.queries;
  params.columns = problem.value_depth;
  const auto describe = [&] {
    return KernelText({"MergeParts", "kernels/attention/merge_parts.cuh"})
        .type("Source", from)
        .type("Out", to)
        .constant("has_split", has_split);
  };
  const int resident = has_split ? 2 : 3;
  std::int64_t blocks = ceil_div(warps << params.share_bits, block_warps);
  if (has_split) blocks = std::min<std::int64_t>(blocks, resident * queue.gpu.multiprocessors);
  queue.launch(describe, {kernels::merge_threads, kernels::merge_shared_bytes, resident}, blocks,
               params);
}

void merge_run(const MergeProblem& problem, Parts parts, const kernels::MergePart& to, DType dtype,
               Queue& queue) {
  kernels::MergeParams params{};
  for (const MergeProblem::Part& part : parts)
    params.parts[params.count++] = {head_array(part.output), head_array(part.lse), {}};
  params.out = to.values;
  params.lse = to.lse;
  launch_merge(params, problem, parts[0].output.dtype, dtype, queue);
}

kernels::MergeParams stacked_params(const MergeProblem& problem, const kernels::MergePart& parts,
                                    std::int64_t count) {
  kernels::MergeParams params{};
  params.parts[0] = parts;
  params.out = head_array(problem.out);
  params.lse = head_array(problem.lse);
  params.count = static_cast<int>(count);
  params.is_stacked = true;
  return params;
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

void StackedParts::merge(const kernels::MergePart& parts, Queue& queue) const {
  launch_merge(stacked_params(problem_, parts, count_), problem_, DType::float32,
               problem_.out.dtype, queue);
}

void StackedParts::merge_listed(const kernels::MergePart& parts, const kernels::TileList* list,
                                const kernels::SplitQuery* queries, std::int64_t most_queries,
                                int most_parts, Queue& queue) const {
  kernels::MergeParams params = stacked_params(problem_, parts, most_parts);
  params.list = list;
  params.split_queries = queries;
  MergeProblem bounds = problem_;
  bounds.queries = most_queries;
  launch_merge(params, bounds, DType::float32, problem_.out.dtype, queue, true);
}

void merge_attention(const MergeProblem& problem, const Context& context) {
  const int device = problem.device.index;
  const DeviceScope scope(device);
  Queue queue(problem.device, gpu_properties(device), context);
  if (row_warps(problem) > grid_limit) {
    throw ValueError(
        "merge_attention: on a GPU, the result must have under 2^31 rows; split the call");
  }
  const std::vector<Parts> runs = runs_of(problem.parts);
  if (runs.size() == 1) {
    return merge_run(problem, runs[0], {head_array(problem.out), head_array(problem.lse), {}},
                     problem.out.dtype, queue);
  }
  const StackedParts stack(problem, std::ssize(runs));
  std::byte* const scratch = queue.scratch(stack.bytes());
  for (std::int64_t i = 0; i < std::ssize(runs); ++i)
    merge_run(problem, runs[i], stack.in(scratch, i), DType::float32, queue);
  kernels::MergePart merged = stack.in(scratch);
  merged.totals = {};
  stack.merge(merged, queue);
}

}  // namespace wootz::detail::cuda
