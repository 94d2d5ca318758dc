#include "cuda/attention/merge.h"
#include "cuda/attention/source.h"
#include "cuda/operators.h"

namespace wootz::detail::cuda {
namespace {

using kernels::FastDivisor;

FastDivisor divisor(std::int64_t value) { return FastDivisor::of(static_cast<uint32>(value)); }

kernels::IntegerArray integer_array(const Heads& array) {
  return {head_array(array), static_cast<int>(size_of(array.dtype)), is_signed(array.dtype)};
}

kernels::MappedHeads mapped_heads(const Stack& stack, int box_rows, bool slides = false) {
  TiledLayout layout = tiled(stack, box_rows);
  layout.slides = slides;
  return {encode_tensor_map(layout), static_cast<int>(stack.steps[0]),
          static_cast<int>(stack.steps[1]), slides ? static_cast<int>(stack.steps[2]) : 0,
          box_rows};
}

kernels::MappedHeads mapped_heads(const MappedCache& cache) {
  return mapped_heads(cache.stack, cache.box_rows, cache.slides);
}

kernels::Paging paging_of(const AttentionProblem& problem) {
  return {integer_array(problem.page_table), divisor(std::max<std::int64_t>(problem.page_size, 1)),
          static_cast<int>(std::min(problem.pages, grid_limit))};
}

kernels::AttentionSchedule schedule_of(const AttentionProblem& problem, const AttentionPlan& plan,
                                       const AttentionGrid& grid, const GpuProperties& gpu) {
  const std::int64_t head_bytes = std::max<std::int64_t>(problem.keys, 1) *
                                  (problem.depth + problem.value_depth) * size_of(plan.element);
  const std::int64_t section_heads = std::max<std::int64_t>(gpu.l2_bytes / 3 / head_bytes, 1);
  const std::int64_t most_units = section_heads * (problem.group() / plan.pack);
  // Sections of nearly one size, so that the last is large enough to even out the end.
  const std::int64_t units = even_part(grid.units, most_units);
  const Heads& mask = problem.mask;
  return {.count = static_cast<uint32>(grid.tiles),
          .row_tiles = static_cast<uint32>(grid.row_tiles),
          .full_sections = static_cast<uint32>(grid.units / units),
          .splits = divisor(plan.splits),
          .value_tiles = divisor(grid.value_tiles),
          .per_section = divisor(units * grid.row_tiles),
          .section_units = divisor(units),
          .last_section_units = divisor(std::max<std::int64_t>(grid.units % units, 1)),
          .sequence_units = divisor(grid.units / problem.batch),
          .pack = divisor(plan.pack),
          .group = divisor(problem.group()),
          .batch = divisor(problem.batch),
          .shares_mask = mask.batch_stride == 0 && mask.head_stride != 0 && mask.row_stride != 0,
          .queries = static_cast<int>(problem.queries),
          .keys = static_cast<int>(problem.keys),
          .left = problem.left,
          .right = problem.right,
          // A short sequence among long ones is not worth all the splits.
          .least_split_blocks =
              static_cast<int>(std::clamp<std::int64_t>(grid.blocks / plan.splits / 4, 1, 4)),
          .lengths = integer_array(problem.lengths),
          .kinds = {},
          .claimed_tiles = nullptr};
}

/// Classifies the mask's blocks, and clears the count of claimed tiles.
void classify(const AttentionProblem& problem, const AttentionPlan& plan, const AttentionGrid& grid,
              kernels::AttentionSchedule& schedule, std::byte* tables, Queue& queue) {
  const auto [sequences, units, row_tiles, blocks] = grid.kinds;
  schedule.claimed_tiles = reinterpret_cast<uint32*>(tables);
  schedule.kinds = {tables + 4, sequences > 1 ? units * row_tiles * blocks : 0,
                    units > 1 ? row_tiles * blocks : 0, row_tiles > 1 ? blocks : 0, 1};
  kernels::ClassifyParams params{schedule, head_array(problem.mask), {}};
  std::ranges::copy(grid.kinds, params.extents);
  queue.launch([&] { return classify_text(problem, plan); }, {kernels::classify_threads},
               grid.kind_count() / (kernels::classify_threads / 32) + 1, params);
}

void attend(const AttentionProblem& p, const AttentionPlan& plan,
            const kernels::AttentionParams& shared, Queue& queue) {
  const auto describe = [&] { return loop_text(p, plan); };
  const std::int64_t tiles = shared.schedule.count;
  if (plan.loop == Loop::portable) {
    const kernels::PortableAttentionParams params{head_array(p.q), head_array(p.k), head_array(p.v),
                                                  shared};
    return queue.launch(describe, plan.block(), tiles, params);
  }
  const kernels::HopperAttentionParams params{
      mapped_heads(head_stack(p.q, p.batch, p.query_heads, p.queries, p.depth), plan.rows),
      mapped_heads({p, p.k, p.depth, plan.keys}), mapped_heads({p, p.v, p.value_depth, plan.keys}),
      shared};
  queue.launch(describe, plan.block(), std::min<std::int64_t>(tiles, queue.gpu.multiprocessors),
               params);
}

}  // namespace

void enqueue(const AttentionProblem& p, const AttentionPlan& plan, Queue& queue) {
  const AttentionGrid grid(p, plan);
  kernels::AttentionParams params{schedule_of(p, plan, grid, queue.gpu),
                                  paging_of(p),
                                  head_array(p.mask),
                                  head_array(p.sinks),
                                  head_array(p.out),
                                  head_array(p.lse),
                                  {},
                                  p.depth,
                                  p.value_depth,
                                  p.scores,
                                  user_values(p.score_mod)};
  const StackedParts parts(
      {p.device, p.batch, p.query_heads, p.queries, p.value_depth, {}, p.out, p.lse}, plan.splits);
  const std::size_t part_bytes = plan.splits > 1 ? parts.bytes() : 0;
  const bool claims_tiles =
      plan.loop == Loop::hopper && is_uneven(p) && grid.tiles > queue.gpu.multiprocessors;
  const bool has_tables = p.mask.data != nullptr || claims_tiles;
  std::byte* const scratch = queue.scratch(part_bytes + (has_tables ? 4 + grid.kind_count() : 0));
  if (has_tables) classify(p, plan, grid, params.schedule, scratch + part_bytes, queue);
  if (plan.splits == 1) return attend(p, plan, params, queue);
  const kernels::MergePart arrays = parts.in(scratch);
  params.out = arrays.values;
  params.lse = arrays.lse;
  params.totals = arrays.totals;
  attend(p, plan, params, queue);
  parts.merge(arrays, queue);
}

void attention(const AttentionProblem& problem, const Context& context) {
  run_planned(problem, problem.device, context);
}

}  // namespace wootz::detail::cuda
