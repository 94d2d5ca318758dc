#include "cuda/conv/lines.h"

#include "cuda/conv/unfolding_costs.h"
#include "cuda/conv/windows.h"
#include "cuda/gemm/cost.h"

namespace wootz::detail::cuda {

using std::int64_t;

Lines::Lines(const Packed& packed, const ConvPlan& plan)
    : rows(packed.problem),
      axis_(packed.problem.axes[2]),
      depth_(static_cast<int>(
          std::min<int64_t>(round_up(packed.given_channels * plan.joined, 16), 64))) {
  ConvAxis& axis = rows.axes[2];
  // With channels first, every line must start with a quad.
  const int unit = is_planar(rows) && axis.output % 4 == 0 ? 4 : 1;
  axis.output = round_up(axis.output + axis.reach(), unit);
  axis.taps = axis.dilation = 1;
}

bool Lines::suit(const ConvProblem& problem) {
  const ConvAxis& axis = problem.axes[2];
  return !problem.has_spacing() && axis.stride == 1 && axis.taps > 1 &&
         axis.reach() <= kernels::line_reach && 4 * axis.reach() <= axis.output &&
         problem.filters <= 64;
}

void Lines::fit(GemmSetup& setup) const {
  const TileShape& tile = setup.plan.tile;
  const int stage_bytes =
      128 * (tile.rows + kernels::line_reach + static_cast<int>(axis_.taps) * tile.columns);
  setup.work.k_steps /= static_cast<int>(axis_.taps);
  setup.stages = std::min((setup.gpu.shared_bytes - 1024) / stage_bytes, 8);
  setup.block = {setup.block.threads, setup.stages * stage_bytes + 1024};
}

void Lines::exchange(LoopParts& parts) const {
  const char* const header = "kernels/conv/line_step.cuh";
  parts.loader_a = {"LineLoader<TileA>", header};
  parts.loader_b = {join("LineTapLoader<TileB, ", axis_.taps, ">"), header};
  parts.k_step = {
      join("LineStep<MMA, TileA, ", axis_.taps, ", ", axis_.dilation, ", ", depth_, ">"), header};
}

double Lines::microseconds(const GemmSetup& setup) const {
  const TileShape& tile = setup.plan.tile;
  const double taps = real(axis_.taps);
  // In rows of 128 bytes, of which shared memory moves one in a cycle.
  const double loaded = tile.rows + taps * filled(setup.problem.n, tile.columns);
  const double read = taps * tile.rows / 64 * (64 + tile.columns) * depth_ / 64;
  const double products =
      taps * tile.rows * tile.columns / 1e3 * unfolding_costs.wgmma_products * depth_ / 64;
  const double step =
      longest(6, (loaded + read) / 1700, products, loaded * 0.0014, tile.rows * 0.002);
  const double loop = setup.work.k_steps * step;
  const double store =
      tile.accumulators_per_thread() * 0.015 * (1 + setup.needs.own_store_ratio.value_or(0));
  const double rounds = std::ceil(real(setup.work.tiles()) / setup.gpu.multiprocessors);
  return 3 + store +
         longest(4, rounds * std::max(loop, (loop + store + 1) / 2),
                 1.1 * memory_microseconds(setup));
}

}  // namespace wootz::detail::cuda
