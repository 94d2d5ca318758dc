#include "cuda/gemm/cost.h"

#include <cmath>

namespace wootz::detail::cuda {

double estimate_microseconds(const GemmSetup& s) {
  const auto& p = s.problem;
  const auto& plan = s.plan;
  const double sms = s.gpu.multiprocessors;
  const double outputs = double(p.m) * p.n * p.batch_count();
  const double memory = (s.stacks.a.bytes() + s.stacks.b.bytes() + s.stacks.out.bytes()) / 3e6;
  double extra = 2;
  if (plan.splits > 1) extra += 1.5 + outputs * plan.splits * 8 / 4e6;
  if (plan.repack_a) extra += 1.5 + 2 * s.stacks.a.bytes() / 3e6;
  if (plan.repack_b) extra += 1.5 + 2 * s.stacks.b.bytes() / 3e6;
  if (plan.loop == Loop::dots) {
    const double blocks = dot_blocks(p, plan);
    const double terms = std::ceil(double(p.k) / plan.splits / (1 << plan.k_bits));
    const double lanes = plan.k_along_lanes ? std::min(32, 1 << plan.k_bits)
                                            : std::max(1, 32 / (256 >> plan.k_bits));
    auto lines = [&](const Stack& x, double outs) {
      return x.row_major() ? outs : std::min(lanes, 32.0);
    };
    const double lsu = lines(s.stacks.a, std::ceil(32 / lanes / p.n)) +
                       lines(s.stacks.b, std::min<double>(p.n, 32 / lanes));
    return extra +
           std::max({memory, std::ceil(blocks / sms / 4) * (0.3 + std::ceil(terms / 16) * 0.4),
                     std::ceil(blocks / sms) * 8 * (40 + terms * (2 + lsu * 0.5)) / 1700});
  }
  const auto& t = plan.tile;
  const double steps = std::ceil(double(s.work.k_steps) / plan.splits);
  const double load = std::ceil(s.work.tiles() / sms);
  const bool hopper = plan.loop == Loop::hopper;
  double step = t.rows * t.columns * 64.0 / (hopper ? 3.0e6 : 1.8e6);
  if (plan.arithmetic == Arithmetic::fma) step = t.rows * t.columns * 32.0 / 1.4e5;
  if (!hopper && plan.arithmetic == Arithmetic::split) step = t.rows * t.columns * 32.0 / 2.2e5;
  step = std::max(step, (t.rows + t.columns) * 128 / 9e4);
  step *= 1 + 0.02 * (plan.cluster.blocks() == 1);
  if (!hopper &&
      !(as_stored(s.stacks.a).aligned_rows(16) && as_stored(s.stacks.b).aligned_rows(16)))
    step += (t.rows + t.columns) * 128 / 1e5;
  return extra + std::max(memory, load * (steps * step + 0.1 + t.rows * t.columns / 6e4));
}

}  // namespace wootz::detail::cuda
