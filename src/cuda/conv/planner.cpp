#include "cuda/conv/planner.h"

#include <bit>

#include "cuda/conv/depthwise.h"
#include "cuda/conv/patches.h"
#include "cuda/conv/unfolded.h"
#include "cuda/conv/windows.h"
#include "cuda/gemm/cost.h"

namespace wootz::detail::cuda {
namespace {

// Beside the tiles of plain products. Many layers have 64 filters and very many pixels, and the
// widest tile needs the fewest unfolded rows for its work.
constexpr TileShape hopper_tall_tile{.rows = 256, .columns = 64, .warp_rows = 8};
constexpr TileShape hopper_large_tile{.rows = 192, .columns = 256, .warp_rows = 12};
constexpr TileShape portable_tall_tile{.rows = 128, .columns = 64, .warp_rows = 4};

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
    for (const Arithmetic arithmetic :
         arithmetics_for(problem.input.dtype, problem.weight.dtype, problem.precision)) {
      plan.arithmetic = arithmetic;
      for (const int joined : joinings(arithmetic)) {
        plan.joined = joined;
        add_loop(plan, Loop::portable);
        if (gpu.hopper) add_loop(plan, Loop::hopper);
      }
      if (arithmetic == Arithmetic::half) add_patches(plan);
    }
  }

  std::vector<ConvPlan> plans;

 private:
  /// The most groups that can run as one of up to `width` channels and filters.
  int joining(int width) const {
    auto count = static_cast<int>(
        std::max<std::int64_t>(width / std::max(problem_.channels, problem_.filters), 1));
    while (problem_.groups % count != 0) --count;
    return count;
  }

  /// A zero that meets an infinity of another group gives NaN, which float32 must not.
  std::vector<int> joinings(Arithmetic arithmetic) const {
    if (arithmetic != Arithmetic::half) return {1};
    std::vector<int> counts;
    for (const int width : {16, 32, 64}) {
      const int count = joining(width);
      if (counts.empty() || count > counts.back()) counts.push_back(count);
    }
    return counts;
  }

  void add_patches(ConvPlan plan) {
    plan.loop = Loop::portable;
    plan.joined = joining(8);
    const std::int64_t channels = plan.joined * problem_.channels;
    if (channels > 64) return;
    plan.piece_bytes = channels <= 4 ? 8 : 16;
    plan.patching.groups = 1;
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
    plan.piece_bytes = plan.arithmetic == Arithmetic::half && channels <= 4 ? 8 : 16;
    plan.scatters = !pixel_stride(problem_);
    const Packed packed(problem_, plan);
    if (loop == Loop::hopper && !im2col_layout(packed.problem)) return;
    plan.has_masks = loop == Loop::hopper || fits_masks(packed.problem);
    for (const TileShape& tile : tiles_of(loop)) add_tile(packed, plan, tile);
    add_tile(packed, plan, loop == Loop::hopper ? hopper_tall_tile : portable_tall_tile);
    // It has no registers for more than the plainest store.
    if (loop == Loop::hopper && !plan.scatters && problem_.activation <= Activation::relu)
      add_tile(packed, plan, hopper_large_tile);
  }

  void add_tile(const Packed& packed, ConvPlan plan, const TileShape& tile) {
    plan.tile = tile;
    const GemmSetup setup = setup_of(packed, plan, gpu_);
    const bool keeps_many_rows = plan.piece_bytes < 16 && tile.accumulators_per_thread() > 64;
    if (tile.depth_bytes < 128 || tile.columns >= 4 * std::max<std::int64_t>(setup.problem.n, 16) ||
        keeps_many_rows || !suits(plan, setup.problem, gpu_) || !setup.fits()) {
      return;
    }
    const kernels::DenseWork& work = setup.work;
    for (const int count : split_counts(work.tiles(), plan.scatters ? 0 : work.k_steps,
                                        plan.loop == Loop::hopper ? 1 : 4, gpu_)) {
      plan.splits = count;
      plans.push_back(plan);
    }
  }

  const ConvProblem& problem_;
  const GpuProperties& gpu_;
};

}  // namespace

std::string to_string(const ConvPlan& plan) {
  if (plan.loop == Loop::own)
    return "depthwise run=" + std::to_string(plan.run) + " walk=" + std::to_string(plan.walk);
  std::string text = to_string(plan, "");
  if (plan.has_patches()) text += " patches";
  return plan.joined > 1 ? text + " joined=" + std::to_string(plan.joined) : text;
}

std::vector<ConvPlan> candidate_plans(const ConvProblem& problem, const GpuProperties& gpu) {
  if (problem.channels == 1 && problem.groups > 1) return depthwise_plans(problem, gpu);
  return ConvCandidates(problem, gpu).plans;
}

double estimate_microseconds(const ConvProblem& problem, const ConvPlan& plan,
                             const GpuProperties& gpu) {
  const Packed packed(problem, plan);
  if (plan.loop == Loop::own) return DepthwiseLoop(packed.problem, plan).microseconds(gpu);
  const GemmSetup setup = setup_of(packed, plan, gpu);
  double time = plan.has_patches() ? Patches(packed.problem, plan).microseconds(setup)
                                   : loop_microseconds(setup);
  if (packed.input) time += packed.input->microseconds(gpu);
  if (packed.weight) time += packed.weight->microseconds(gpu);
  return time;
}

}  // namespace wootz::detail::cuda
