#include "cuda/conv/plan.h"

#include "cuda/conv/depthwise.h"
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

class ConvCandidates {
 public:
  ConvCandidates(const ConvProblem& problem, const GpuProperties& gpu)
      : problem_(problem), gpu_(gpu) {
    ConvPlan plan;
    if (problem.channels == 1 && problem.groups > 1) {
      plan.loop = Loop::depthwise;
      for (const int run : depthwise_runs) {
        plan.run = run;
        if (DepthwiseLoop(Packed(problem, plan).problem, plan).fits()) plans.push_back(plan);
      }
      return;
    }
    const GemmProblem types{.a = {.dtype = problem.input.dtype},
                            .b = {.dtype = problem.weight.dtype},
                            .precision = problem.precision};
    for (const Arithmetic arithmetic : arithmetics_for(types)) {
      plan.arithmetic = arithmetic;
      for (const int joined : joinings(arithmetic)) {
        plan.joined = joined;
        add_loop(plan, Loop::portable);
        if (gpu.hopper) add_loop(plan, Loop::hopper);
      }
    }
  }

  std::vector<ConvPlan> plans;

 private:
  /// A zero that meets an infinity of another group gives NaN, which float32 must not.
  std::vector<int> joinings(Arithmetic arithmetic) const {
    if (arithmetic != Arithmetic::half) return {1};
    std::vector<int> counts;
    for (const int width : {16, 32, 64}) {
      auto count = static_cast<int>(
          std::max<std::int64_t>(width / std::max(problem_.channels, problem_.filters), 1));
      while (problem_.groups % count != 0) --count;
      if (counts.empty() || count > counts.back()) counts.push_back(count);
    }
    return counts;
  }

  void add_loop(ConvPlan plan, Loop loop) {
    plan.loop = loop;
    const std::int64_t channels = plan.joined * problem_.channels;
    // These pad each tap to a whole K block.
    if ((loop == Loop::hopper || plan.makes_pieces()) && channels < 16) return;
    plan.unfolding = {.piece_bytes = plan.arithmetic == Arithmetic::half && channels <= 4 ? 8 : 16,
                      .scatters = !pixel_stride(problem_)};
    const Packed packed(problem_, plan);
    if (loop == Loop::hopper && !im2col_layout(packed.problem)) return;
    plan.unfolding->has_masks = loop == Loop::hopper || fits_masks(packed.problem);
    for (const TileShape& tile : tiles_of(loop)) add_tile(packed, plan, tile);
    add_tile(packed, plan, loop == Loop::hopper ? hopper_tall_tile : portable_tall_tile);
    // It has no registers for more than the plainest store.
    if (loop == Loop::hopper && !plan.unfolding->scatters &&
        problem_.activation <= Activation::relu)
      add_tile(packed, plan, hopper_large_tile);
  }

  void add_tile(const Packed& packed, ConvPlan plan, const TileShape& tile) {
    plan.tile = tile;
    const UnfoldedProduct product(packed, plan, gpu_);
    const bool keeps_many_rows = plan.unfolding->piece_bytes < 16 && tile.sums_per_thread() > 64;
    if (tile.depth_bytes < 128 || tile.columns >= 4 * std::max<std::int64_t>(product.gemm.n, 16) ||
        keeps_many_rows || !suits(plan, product.gemm, gpu_) || !product.setup.fits()) {
      return;
    }
    const kernels::DenseWork& work = product.setup.work;
    for (const int count : split_counts(work.tiles(), plan.unfolding->scatters ? 0 : work.k_steps,
                                        plan.loop == Loop::hopper ? 1 : 4, gpu_)) {
      plan.splits = count;
      plans.push_back(plan);
    }
  }

  const ConvProblem& problem_;
  const GpuProperties& gpu_;
};

double estimate_microseconds(const ConvProblem& problem, const ConvPlan& plan,
                             const GpuProperties& gpu) {
  const Packed packed(problem, plan);
  if (plan.loop == Loop::depthwise) return DepthwiseLoop(packed.problem, plan).microseconds(gpu);
  double time = estimate_microseconds(UnfoldedProduct(packed, plan, gpu).setup);
  if (packed.input) time += packed.input->microseconds(gpu);
  if (packed.weight) time += packed.weight->microseconds(gpu);
  return time;
}

}  // namespace

std::string to_string(const ConvPlan& plan) {
  if (plan.loop == Loop::depthwise) return "depthwise run=" + std::to_string(plan.run);
  const std::string text = to_string(static_cast<const GemmPlan&>(plan));
  return plan.joined > 1 ? text + " joined=" + std::to_string(plan.joined) : text;
}

std::vector<ConvPlan> candidate_plans(const ConvProblem& problem, const GpuProperties& gpu) {
  return ConvCandidates(problem, gpu).plans;
}

ConvPlan plan_conv(const ConvProblem& problem, const GpuProperties& gpu) {
  return cheapest(candidate_plans(problem, gpu),
                  [&](const ConvPlan& plan) { return estimate_microseconds(problem, plan, gpu); });
}

}  // namespace wootz::detail::cuda
