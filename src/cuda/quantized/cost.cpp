// Fitted to an H200's times. Decoding and multiplying share a multiprocessor's issue slots, so they
// overlap only in part.

#include "cuda/gemm/cost.h"

#include "cuda/quantized/plan.h"

namespace wootz::detail::cuda {
namespace {

/// In microseconds for a thousand weights, as below.
double decoding(const QuantizedProblem& problem, const TileShape& tile) {
  const CodedMatrices& weights = problem.weights;
  const bool is_tuned = weights.bits % 4 == 0 && weights.code != Code::e4m3;
  // Without `packs_k`, each warp loads a scale for each row of K.
  const double terms = problem.packs_k ? 0.25 / weights.group : 1.4 * tile.warps() / tile.columns;
  return (is_tuned ? 0.0132 : 0.028) + terms;
}

double multiplying(const CodedPlan& plan, const GpuProperties& gpu) {
  if (plan.loop == Loop::hopper) return 0.00024 * plan.tile.rows;
  return (plan.b_in_registers ? 0.00064 : 0.008) * plan.tile.rows / gpu.mma_speed();
}

double gemv_microseconds(const QuantizedProblem& problem, const GemmSetup& setup) {
  const TileShape& tile = setup.plan.tile;
  const double blocks = real(setup.work.tiles()) / setup.gpu.multiprocessors;
  const double k = real(setup.problem.k);
  const double work = std::ceil(blocks) * tile.columns * k / 1e3 *
                      (decoding(problem, tile) + 0.0012 * real(setup.problem.m));
  const double latency =
      std::ceil(blocks / tile.resident_blocks) * (0.7 + 0.3 * std::ceil(k / 128 / tile.warps()));
  return 2 + longest(2, 1.2 * memory_microseconds(setup), work, latency);
}

}  // namespace

double estimate_microseconds(const QuantizedProblem& problem, const CodedPlan& plan,
                             const GpuProperties& gpu) {
  const GemmSetup setup = setup_of(problem, arrays_of(problem), plan, gpu);
  if (plan.loop == Loop::own) return gemv_microseconds(problem, setup);
  const TileShape& tile = plan.tile;
  const double step = 0.09 + tile.columns * setup.a.depth / 1e3 *
                                 longest(1.7, decoding(problem, tile), multiplying(plan, gpu));
  const double loop = step * ceil_div(setup.work.k_steps, plan.splits);
  // What a tile takes if no other block fills its gaps.
  const double latency = loop * (tile.warps() < 8 ? 1.42 : 1) +
                         0.0585 * tile.rows * tile.columns / 1e3 + (plan.is_grouped() ? 0.5 : 0);
  // The host does not know the number of grouped tiles.
  const auto turns = [&](double tiles, double spare) {
    return plan.is_grouped() ? std::max(1.0, tiles + spare) : std::ceil(tiles);
  };
  const double rounds = turns(real(setup.work.tiles()) / gpu.multiprocessors, 0.5);
  const int resident = gpu.blocks_fitting(setup.block.shared_bytes, setup.block.resident_blocks);
  const double work = std::max(rounds * loop, turns(rounds / resident, 0) * latency);
  const double split = plan.splits > 1 ? 3 + 4e-6 * outputs(setup.problem) : 0;
  return 2 + (plan.schedule ? 2 * routing_microseconds(*plan.schedule) : 0) + split +
         longest(1.5, 0.75 * memory_microseconds(setup), work);
}

}  // namespace wootz::detail::cuda
