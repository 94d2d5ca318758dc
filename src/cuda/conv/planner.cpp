#include "cuda/conv/planner.h"

#include <bit>
#include <utility>

#include "cuda/conv/depthwise.h"
#include "cuda/conv/lines.h"
#include "cuda/conv/patches.h"
#include "cuda/conv/placing.h"
#include "cuda/conv/stem.h"
#include "cuda/conv/unfolded.h"
#include "cuda/conv/unfolding_costs.h"
#include "cuda/conv/windows.h"
#include "cuda/gemm/cost.h"

namespace wootz::detail::cuda {
namespace {

// Beside the tiles of plain products. Many layers have 64 filters and very many pixels, and the
// widest tile needs the fewest unfolded rows for its work.
constexpr TileShape hopper_tall_tile{.rows = 256, .columns = 64, .warp_rows = 8};
constexpr TileShape hopper_large_tile{.rows = 192, .columns = 256, .warp_rows = 12};
constexpr TileShape portable_tall_tile{.rows = 128, .columns = 64, .warp_rows = 4};

// Two warpgroups take turns, since a PlacingEpilogue hides nothing by itself.
constexpr std::array line_tiles{
    TileShape{.rows = 256, .columns = 64, .warp_rows = 4, .pingpong = true},
    TileShape{.rows = 128, .columns = 64, .warp_rows = 4, .pingpong = true},
    TileShape{.rows = 256, .columns = 32, .warp_rows = 4, .pingpong = true},
    TileShape{.rows = 256, .columns = 16, .warp_rows = 4, .pingpong = true},
};

constexpr std::array patch_tiles{
    TileShape{.rows = 128, .columns = 64, .warp_rows = 4},
    TileShape{.rows = 256, .columns = 32, .warp_rows = 4},
    TileShape{.rows = 128, .columns = 32, .warp_rows = 4},
    TileShape{.rows = 256, .columns = 16, .warp_rows = 4},
};

/// Each thread of a PatchLoader writes at most one word of the pixel of zeros.
constexpr int most_patch_channels = 128;

class ConvCandidates {
 public:
  ConvCandidates(const ConvProblem& problem, const GpuProperties& gpu)
      : problem_(problem), gpu_(gpu) {
    ConvPlan plan;
    std::int64_t separate = 0;
    for (const int folded_axes : {3, 1, 0}) {
      const Phases phases(problem, folded_axes);
      if (std::exchange(separate, phases.separate) == phases.separate) continue;
      plan.folded_axes = folded_axes;
      add_arithmetics(plan, phases);
    }
  }

  std::vector<ConvPlan> plans;

 private:
  /// A zero in the weight that meets an infinity gives NaN, which float32 must not. So only 16-bit
  /// types and TF32 join groups, and fold phases that lack a tap.
  void add_arithmetics(ConvPlan plan, const Phases& phases) {
    for (const Arithmetic arithmetic :
         arithmetics_for(problem_.input.dtype, problem_.weight.dtype, problem_.precision)) {
      const bool is_rounded = arithmetic == Arithmetic::half || arithmetic == Arithmetic::tf32;
      if (phases.has_zero_taps && !is_rounded) continue;
      plan.arithmetic = arithmetic;
      for (const int joined : is_rounded ? joinings(problem_) : std::vector{1}) {
        plan.joined = joined;
        add_loop(plan, Loop::portable);
        if (!gpu_.hopper) continue;
        add_loop(plan, Loop::hopper);
        ConvPlan turning = plan;
        turning.turns_filters = true;
        if (arithmetic == Arithmetic::half && phases.folded == 1 && can_turn_filters(problem_))
          add_loop(turning, Loop::hopper);
      }
      if (arithmetic == Arithmetic::half && phases.separate == 1) add_patches(plan);
    }
  }

  void add_patches(ConvPlan plan) {
    plan.loop = Loop::portable;
    plan.joined = joining(problem_, 8);
    const std::int64_t channels = plan.joined * problem_.channels;
    if (channels > 64) return;
    plan.piece_bytes = piece_bytes_for(plan.arithmetic, channels);
    plan.patching.groups = 1;
    plan.patching.gathers =
        channels <= 4 || (channels % 8 == 0 && !has_whole_units(problem_, problem_.input,
                                                                &ConvAxis::input_stride, 0, 8));
    const Packed packed(problem_, plan);
    plan.patching.channels = static_cast<int>(packed.problem.channels);
    const std::int64_t filters = packed.problem.filters;
    const bool shares_tiles = packed.problem.groups > 1 && channels > 4 && filters % 8 == 0;
    // A short K takes one step, and so one barrier.
    const auto k_bytes = std::bit_ceil<std::uint64_t>(2 * problem_.taps() * packed.tap_depth);
    const int depth_bytes = k_bytes > 512 ? 256 : std::max(static_cast<int>(k_bytes), 128);
    for (const TileShape& tile : patch_tiles) {
      plan.tile = tile;
      plan.tile.depth_bytes = depth_bytes;
      const std::int64_t groups =
          shares_tiles && tile.columns % filters == 0 ? tile.columns / filters : 1;
      if (groups * packed.problem.channels > most_patch_channels) continue;
      plan.patching.groups = static_cast<int>(groups);
      if (const auto boxed = Patches::boxed(packed.problem, plan)) plans.push_back(*boxed);
    }
  }

  void add_loop(ConvPlan plan, Loop loop) {
    plan.loop = loop;
    const std::int64_t channels = plan.joined * problem_.channels;
    // These pad each tap to a whole K block.
    if ((loop == Loop::hopper || plan.makes_pieces()) && channels < 16) return;
    plan.piece_bytes = piece_bytes_for(plan.arithmetic, channels);
    const Packed packed(problem_, plan);
    if (loop == Loop::hopper && !im2col_layout(packed.problem)) return;
    plan.has_masks = loop == Loop::hopper || fits_masks(packed.problem);
    for (const TileShape& tile : tiles_of(loop)) add_tile(packed, plan, tile);
    add_tile(packed, plan, loop == Loop::hopper ? hopper_tall_tile : portable_tall_tile);
    // It has no registers for more than the plainest store.
    if (loop == Loop::hopper && !needs_placing(packed, plan) &&
        problem_.activation <= Activation::relu)
      add_tile(packed, plan, hopper_large_tile);
    if (loop == Loop::hopper && plan.arithmetic == Arithmetic::half && Lines::suit(problem_))
      add_lines(packed, plan);
  }

  void add_lines(const Packed& packed, ConvPlan plan) {
    plan.has_lines = true;
    if (!im2col_layout(Lines(packed, plan).rows)) return;
    for (const TileShape& tile : line_tiles) {
      plan.tile = tile;
      const bool is_needed =
          tile.columns < 2 * std::max<std::int64_t>(packed.problem.filters, 16) ||
          plan.turns_filters;
      if (!is_needed || (plan.turns_filters && plan.needs_k_major(tile.columns))) continue;
      if (setup_of(packed, plan, gpu_).stages >= 3) plans.push_back(plan);
    }
  }

  void add_tile(const Packed& packed, ConvPlan plan, const TileShape& tile) {
    // The producer of a large tile has too few registers to follow the phases of turned filters.
    const bool is_large = !tile.pingpong && tile.accumulators_per_thread() >= 128;
    if (plan.turns_filters &&
        (plan.needs_k_major(tile.columns) || (is_large && packed.phases.separate > 1))) {
      return;
    }
    plan.tile = tile;
    const GemmSetup setup = setup_of(packed, plan, gpu_);
    const bool keeps_many_rows = plan.piece_bytes < 16 && tile.accumulators_per_thread() > 64;
    if (tile.depth_bytes < 128 || tile.columns >= 4 * std::max<std::int64_t>(setup.problem.n, 16) ||
        keeps_many_rows || !suits(plan, setup.problem, gpu_) || !setup.fits()) {
      return;
    }
    // A cluster has one tile, so taking turns only stands in for tiles of one warpgroup.
    if (packed.phases.separate == 1 && tile.rows <= (tile.pingpong ? 64 : 128)) {
      for (const int count : setup.cluster_split_counts())
        plans.emplace_back(plan).cluster_splits = count;
    }
    const kernels::DenseWork& work = setup.work;
    const bool may_split = packed.phases.separate == 1 && packed.phases.uses_all_sums;
    for (const int count : split_counts(work.tiles(), may_split ? work.k_steps : 0,
                                        plan.loop == Loop::hopper ? 1 : 4, gpu_)) {
      plan.splits = count;
      plans.push_back(plan);
    }
  }

  const ConvProblem& problem_;
  const GpuProperties& gpu_;
};

std::optional<Stem> stem_of(const ConvProblem& problem, const ConvPlan& plan) {
  return plan.is_stem ? std::optional<Stem>(problem) : std::nullopt;
}

}  // namespace

std::string to_string(const ConvPlan& plan) {
  if (plan.loop == Loop::own)
    return "depthwise run=" + std::to_string(plan.run) + " walk=" + std::to_string(plan.walk);
  std::string text = to_string(plan, "");
  if (plan.has_patches()) text += " patches";
  if (plan.has_lines) text += " lines";
  if (plan.is_stem) text += " stem";
  if (plan.turns_filters) text += " turned";
  if (plan.folded_axes < 3) text += " folded=" + std::to_string(plan.folded_axes);
  return plan.joined > 1 ? text + " joined=" + std::to_string(plan.joined) : text;
}

std::vector<ConvPlan> candidate_plans(const ConvProblem& problem, const GpuProperties& gpu) {
  std::vector<ConvPlan> plans;
  if (problem.channels == 1) plans = depthwise_plans(problem, gpu);
  if (plans.empty() || problem.groups == 1) {
    std::ranges::copy(ConvCandidates(problem, gpu).plans, std::back_inserter(plans));
  }
  if (!gpu.hopper || !Stem::suits(problem)) return plans;
  const Stem stem(problem);
  for (ConvPlan plan : ConvCandidates(stem.problem, gpu).plans) {
    plan.is_stem = true;
    if (plan.has_lines) plans.push_back(plan);
  }
  return plans;
}

double estimate_microseconds(const ConvProblem& problem, const ConvPlan& plan,
                             const GpuProperties& gpu) {
  const std::optional<Stem> stem = stem_of(problem, plan);
  const Packed packed(stem ? stem->problem : problem, plan);
  if (plan.loop == Loop::own) return DepthwiseLoop(packed.problem, plan).microseconds(gpu);
  GemmSetup setup = setup_of(packed, plan, gpu);
  setup.work.k_steps = static_cast<int>(std::ceil(setup.work.k_steps * packed.phases.used_share()));
  const CostModel& costs = gpu.hopper ? hopper_convolution_costs : unfolding_costs;
  double time = plan.has_patches() ? Patches(packed.problem, plan).microseconds(setup)
                : plan.has_lines   ? Lines(packed, plan).microseconds(setup)
                                   : loop_microseconds(setup, costs);
  if (plan.splits > 1 && gpu.hopper) time += split_host_microseconds;
  if (stem) time += stem->microseconds(gpu);
  if (packed.input) time += packed.input->microseconds(gpu);
  if (packed.weight) time += packed.weight->microseconds(gpu);
  return time;
}

void enqueue(const ConvProblem& problem, const ConvPlan& plan, Queue& queue) {
  std::optional<Stem> stem = stem_of(problem, plan);
  if (stem) stem->launch(queue);
  Packed packed(stem ? stem->problem : problem, plan);
  if (packed.weight) packed.problem.weight.data = packed.weight->launch(queue);
  if (packed.input) packed.problem.input.data = packed.input->launch(queue);
  if (plan.loop != Loop::own) return enqueue_unfolded(packed, plan, queue);
  DepthwiseLoop(packed.problem, plan).launch(packed, queue);
}

}  // namespace wootz::detail::cuda
