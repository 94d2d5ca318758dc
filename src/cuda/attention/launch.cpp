#include "cuda/attention/launch.h"

#include <algorithm>

#include "cuda/attention/merge.h"
#include "cuda/attention/source.h"
#include "cuda/device_code.h"
#include "cuda/gemm/arguments.h"
#include "cuda/runtime/scratch.h"

namespace wootz::detail::cuda {
namespace {

using kernels::FastDivisor;

FastDivisor divisor(std::int64_t value) { return FastDivisor::of(static_cast<uint32>(value)); }

kernels::IntegerArray integer_array(const Heads& array) {
  return {head_array(array), static_cast<int>(size_of(array.dtype)), array.dtype <= DType::int64};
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
  const std::int64_t units = ceil_div(grid.units, ceil_div(grid.units, most_units));
  const Heads& mask = problem.mask;
  const auto side = [](std::int64_t value) {
    return static_cast<int>(std::clamp<std::int64_t>(value, -(1 << 30), 1 << 30));
  };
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
          .left = side(problem.left),
          .right = side(problem.right),
          // A short sequence among long ones is not worth all the splits.
          .least_split_blocks =
              static_cast<int>(std::clamp<std::int64_t>(grid.blocks / plan.splits / 4, 1, 4)),
          .lengths = integer_array(problem.lengths),
          .kinds = {},
          .claimed_tiles = nullptr};
}

/// One call: its scratch memory, and its kernels queued in the order of kernel_sources().
class AttentionCall {
 public:
  AttentionCall(const AttentionProblem& problem, const AttentionPlan& plan, const Kernel* kernels,
                const Context& context)
      : problem_(problem),
        plan_(plan),
        gpu_(gpu_properties(problem.device.index)),
        grid_(problem, plan),
        next_kernel_(kernels),
        context_(context),
        params_{schedule_of(problem, plan, grid_, gpu_),
                paging_of(problem),
                head_array(problem.mask),
                head_array(problem.sinks),
                head_array(problem.out),
                head_array(problem.lse),
                {},
                problem.depth,
                problem.value_depth,
                problem.scale,
                problem.softcap,
                user_values(problem.score_mod)} {}

  void run() {
    const AttentionProblem& p = problem_;
    const StackedParts parts(
        {p.device, p.batch, p.query_heads, p.queries, p.value_depth, {}, p.out, p.lse},
        plan_.splits);
    const std::size_t part_bytes = plan_.splits > 1 ? parts.bytes() : 0;
    const bool has_tables = prepares(p, plan_, gpu_);
    const Scratch scratch(part_bytes + (has_tables ? 4 + kind_count() : 0), p.device, context_);
    if (has_tables) classify(scratch.data() + part_bytes);
    if (plan_.splits == 1) return attend();
    const kernels::MergePart arrays = parts.in(scratch.data());
    params_.out = arrays.values;
    params_.lse = arrays.lse;
    params_.totals = arrays.totals;
    attend();
    parts.merge(arrays, *next_kernel_, context_);
  }

 private:
  std::int64_t kind_count() const {
    return grid_.kinds[0] * grid_.kinds[1] * grid_.kinds[2] * grid_.kinds[3];
  }

  void launch(std::int64_t blocks, int threads, int shared_bytes, const void* params) {
    (next_kernel_++)
        ->launch({.blocks = static_cast<unsigned>(blocks),
                  .threads = static_cast<unsigned>(threads),
                  .shared_bytes = static_cast<unsigned>(shared_bytes),
                  .overlaps_prior = gpu_.hopper},
                 context_.stream, params);
  }

  void classify(std::byte* tables) {
    const auto [sequences, units, row_tiles, blocks] = grid_.kinds;
    params_.schedule.claimed_tiles = reinterpret_cast<uint32*>(tables);
    params_.schedule.kinds = {tables + 4, sequences > 1 ? units * row_tiles * blocks : 0,
                              units > 1 ? row_tiles * blocks : 0, row_tiles > 1 ? blocks : 0, 1};
    kernels::ClassifyParams params{params_.schedule, params_.mask, {}};
    std::ranges::copy(grid_.kinds, params.extents);
    launch(kind_count() / (kernels::classify_threads / 32) + 1, kernels::classify_threads, 0,
           &params);
  }

  void attend() {
    const AttentionProblem& p = problem_;
    const std::int64_t tiles = params_.schedule.count;
    if (plan_.loop == Loop::hopper) {
      const kernels::HopperAttentionParams params{
          mapped_heads(head_stack(p.q, p.batch, p.query_heads, p.queries, p.depth), plan_.rows),
          mapped_heads({p, p.k, p.depth, plan_.keys}),
          mapped_heads({p, p.v, p.value_depth, plan_.keys}), params_};
      return launch(std::min<std::int64_t>(tiles, gpu_.multiprocessors), plan_.threads(),
                    plan_.shared_bytes, &params);
    }
    const kernels::PortableAttentionParams params{head_array(p.q), head_array(p.k), head_array(p.v),
                                                  params_};
    launch(tiles, plan_.threads(), plan_.shared_bytes, &params);
  }

  const AttentionProblem& problem_;
  const AttentionPlan& plan_;
  const GpuProperties& gpu_;
  AttentionGrid grid_;
  const Kernel* next_kernel_;
  const Context& context_;
  kernels::AttentionParams params_;
};

}  // namespace

LoadedAttention::LoadedAttention(const AttentionProblem& problem, const AttentionPlan& plan)
    : plan_(plan) {
  const int device = problem.device.index;
  for (const KernelSource& source : kernel_sources(problem, plan, gpu_properties(device)))
    kernels_.push_back(Kernel::load(device, source));
}

void LoadedAttention::launch(const AttentionProblem& problem, const Context& context) const {
  AttentionCall(problem, plan_, kernels_.data(), context).run();
}

}  // namespace wootz::detail::cuda
