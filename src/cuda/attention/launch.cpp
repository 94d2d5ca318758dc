#include "cuda/attention/merge.h"
#include "cuda/attention/source.h"
#include "cuda/operators.h"
#include "cuda/planning/tile_counter.h"

namespace wootz::detail::cuda {
namespace {

/// Enough tiles of each head then run together to share its keys, however long a sequence is.
constexpr std::int64_t packed_section_heads = 8;

kernels::Paging paging_of(const AttentionProblem& problem) {
  return {head_array(problem.page_table), divisor(problem.page_size),
          static_cast<int>(std::min(problem.pages, grid_limit))};
}

kernels::AttentionSchedule schedule_of(const AttentionProblem& problem, const AttentionPlan& plan,
                                       const AttentionGrid& grid, const GpuProperties& gpu) {
  const std::int64_t head_bytes = std::max<std::int64_t>(problem.keys, 1) *
                                  (problem.depth + problem.value_depth) * size_of(plan.element);
  const std::int64_t section_heads = problem.is_packed()
                                         ? packed_section_heads
                                         : std::max<std::int64_t>(gpu.l2_bytes / 3 / head_bytes, 1);
  const Heads& mask = problem.mask;
  return {.order =
              tile_order(grid.units, grid.row_tiles, section_heads * (problem.group() / plan.pack)),
          .count = static_cast<uint32>(grid.tiles),
          .splits = divisor(problem.is_packed() ? 1 : plan.splits),
          .value_tiles = divisor(grid.value_tiles),
          .sequence_units = divisor(grid.units / problem.entries()),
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

bool wants_counter(const AttentionProblem& p, const AttentionPlan& plan, const AttentionGrid& grid,
                   const GpuProperties& gpu) {
  const double rounds = grid.tiles / gpu.multiprocessors;
  if (plan.loop != Loop::hopper || rounds <= 1) return false;
  return is_uneven(p) || is_worth_a_counter(rounds, least_hopper_microseconds(p, plan, grid, gpu));
}

void attend(const AttentionProblem& p, const AttentionPlan& plan,
            const kernels::AttentionParams& shared, Queue& queue) {
  const auto describe = [&] { return loop_text(p, plan); };
  std::int64_t blocks = shared.schedule.count;
  if (plan.loop == Loop::hopper && plan.cluster == 1)
    blocks = std::min<std::int64_t>(blocks, queue.gpu.multiprocessors);
  if (plan.loop == Loop::portable || plan.copies) {
    const kernels::StridedAttentionParams params{head_array(p.q), head_array(p.k), head_array(p.v),
                                                 shared};
    return queue.launch(describe, plan.block(), blocks, params, plan.cluster);
  }
  const kernels::MappedAttentionParams params{
      query_map(p, plan).encode(p.is_packed() ? plan.rows / plan.pack : 1),
      cache_map(p, p.k, p.depth, plan.keys).encode(),
      cache_map(p, p.v, p.value_depth, plan.keys).encode(), shared};
  queue.launch(describe, plan.block(), blocks, params);
}

void attend_packed(const AttentionProblem& p, const AttentionPlan& plan, int shares,
                   kernels::AttentionParams params, Queue& queue) {
  // Each split of a tile is at least one share, and a tile that is split has two.
  const std::int64_t tile_queries =
      std::min<std::int64_t>(ceil_div(plan.rows, plan.pack), p.queries);
  const std::int64_t split_queries = std::min(shares / 2 * tile_queries, p.queries);
  const StackedParts parts(
      {p.device, 1, p.query_heads, shares * tile_queries, p.value_depth, {}, p.out, p.lse}, 1);
  const std::size_t part_bytes = split_queries > 0 ? parts.bytes() : 0;
  std::byte* const scratch =
      queue.scratch(part_bytes + split_queries * sizeof(kernels::SplitQuery));
  auto* const queries = reinterpret_cast<kernels::SplitQuery*>(scratch + part_bytes);
  const std::array results{packed_rows(p.out, p.query_heads, p.value_depth),
                           packed_rows(p.lse, p.query_heads, 1)};
  kernels::TileList* const list =
      list_tiles(p, {false, plan.rows, plan.pack, results, shares, queries}, queue);
  params.schedule.order.list = list;
  params.schedule.claimed_tiles = &list->claimed_tiles;
  if (split_queries > 0) params.parts = parts.in(scratch);
  if (params.schedule.count > 0) attend(p, plan, params, queue);
  if (split_queries > 0)
    parts.merge_listed(params.parts, list, queries, split_queries, shares, queue);
}

}  // namespace

void enqueue(const AttentionProblem& p, const AttentionPlan& plan, Queue& queue) {
  const AttentionGrid grid(p, plan, queue.gpu);
  kernels::AttentionParams params{schedule_of(p, plan, grid, queue.gpu),
                                  paging_of(p),
                                  head_array(p.mask),
                                  head_array(p.sinks),
                                  head_array(p.out),
                                  head_array(p.lse),
                                  {},
                                  head_array(p.k_scales),
                                  head_array(p.v_scales),
                                  p.v_factor,
                                  p.depth,
                                  p.value_depth,
                                  p.scores,
                                  p.dropout,
                                  user_values(p.score_mod)};
  if (p.is_packed()) return attend_packed(p, plan, grid.shares, params, queue);
  kernels::AttentionSchedule& schedule = params.schedule;
  const StackedParts parts(
      {p.device, p.batch, p.query_heads, p.queries, p.value_depth, {}, p.out, p.lse}, plan.splits);
  const std::size_t part_bytes = plan.writes_parts() ? parts.bytes() : 0;
  std::byte* const scratch = queue.scratch(part_bytes + (p.has_mask() ? grid.kinds.bytes() : 0));
  if (p.has_mask()) {
    schedule.claimed_tiles = reinterpret_cast<uint32*>(scratch + part_bytes);
    const auto bits = p.adds_mask() ? kernels::HeadArray{} : grid.kinds.room_for_bits(p, queue);
    schedule.kinds = grid.kinds.classify(p, scratch + part_bytes, queue, bits);
    if (!p.adds_mask()) params.mask = bits;
  } else if (wants_counter(p, plan, grid, queue.gpu)) {
    schedule.claimed_tiles = cleared_counter(queue);
  }
  if (!plan.writes_parts()) return attend(p, plan, params, queue);
  params.parts = parts.in(scratch);
  attend(p, plan, params, queue);
  parts.merge(params.parts, queue);
}

void attention(const AttentionProblem& problem, const Context& context) {
  DryRun* const dry_run = DryRun::current();
  if (dry_run == nullptr || !problem.is_packed())
    return run_planned(problem, problem.device, context);
  // Nobody can list the mixes of sequences that a server will meet.
  for (const AttentionPlan& plan : candidate_plans(problem, dry_run->gpu())) {
    for (const KernelSource& source : kernel_sources(problem, plan, dry_run->gpu()))
      dry_run->note(source);
  }
}

}  // namespace wootz::detail::cuda
