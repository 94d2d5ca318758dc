// Times are in microseconds, and were read off an H100's for random masks. As in the dense model,
// a kernel takes about the longest of memory time, a multiprocessor's work and latency.

#include "cuda/gemm/cost.h"
#include "cuda/masked/plan.h"

namespace wootz::detail::cuda {
namespace {

constexpr double typical_density = 0.3;
constexpr double overlap = 3;

double density(const Matrices& mask) { return mask.data == nullptr ? 1 : typical_density; }

/// The chance that any of `count` things is kept.
double any_of(double chance, double count) { return 1 - std::pow(1 - chance, count); }

class MaskedEstimate {
 public:
  MaskedEstimate(const MaskedProblem& problem, const MaskedPlan& plan, const GemmSetup& setup)
      : setup_(setup),
        plan_(plan),
        tile_(plan_.tile),
        block_(problem.block_size),
        a_(density(problem.a_mask)),
        b_(density(problem.b_mask)),
        out_(density(problem.out_mask)),
        steps_(std::ceil(static_cast<double>(setup.work.k_steps) / plan_.splits)),
        blocks_(std::ceil(static_cast<double>(setup.work.tiles()) / setup.gpu.multiprocessors)) {}

  double total() const {
    const double a_bytes = setup_.a.given.bytes();
    const double b_bytes = setup_.b.given.bytes();
    const double copied = (plan_.repack_a ? a_bytes : 0) + (plan_.repack_b ? b_bytes : 0);
    const double repacking = copied > 0 ? 1.5 + transfer(2 * copied) : 0;
    const double memory = transfer(a_ * a_bytes + b_ * b_bytes + setup_.out.bytes());
    if (plan_.loop == Loop::own) return gemv(memory);
    return repacking + (plan_.loop == Loop::hopper ? hopper(memory) : portable(memory));
  }

 private:
  double transfer(double bytes) const {
    return 1.25 * bytes / setup_.gpu.memory_bytes_per_microsecond;
  }

  double blocks_in(int extent) const { return std::max(1.0, extent / block_); }

  /// The chance that a step needs some of `extent` rows of A, or columns of B.
  double needs_a(int extent) const { return needs(a_, extent, b_, tile_.columns); }
  double needs_b(int extent) const { return needs(b_, extent, a_, tile_.rows); }
  double needs(double own, int extent, double other, int other_extent) const {
    const double layer = any_of(own, blocks_in(extent)) * any_of(other, blocks_in(other_extent));
    const double depth = plan_.depth(setup_.a.element);
    return any_of(out_, blocks_in(extent) * blocks_in(other_extent)) *
           any_of(layer, std::max(1.0, depth / block_));
  }

  double live_steps() const { return steps_ * needs_a(tile_.rows); }
  double thousand_accumulators() const { return tile_.rows * tile_.columns / 1e3; }

  /// Of a whole tile, on the portable instructions.
  double products() const {
    const double cost = product_microseconds(plan_.arithmetic, setup_.gpu) *
                        (plan_.arithmetic == Arithmetic::tf32 ? 2 : 1);
    return steps_ * a_ * b_ * out_ * thousand_accumulators() * cost * tile_.depth_bytes / 128;
  }

  double waves() const {
    return std::ceil(blocks_ / setup_.gpu.blocks_fitting(setup_.block.declared_bytes,
                                                         setup_.block.resident_blocks));
  }

  /// The limit is what L2 can send, about 70 KB a microsecond to each multiprocessor. Joining kept
  /// blocks into full tiles would load nearly as much.
  double hopper(double memory) const {
    const double a_rows = tile_.rows * needs_a(64) / plan_.cluster.columns();
    const double kilobytes = steps_ * (a_rows + tile_.columns * needs_b(64)) * 0.128;
    // A warpgroup multiplies all its 64 rows if it needs any.
    const double kept = any_of(a_, blocks_in(64)) * b_ * out_;
    // Whole rows of small cells pass through registers, and the products wait for that.
    const double product = plan_.has_whole_rows && plan_.cell < 64 ? 0.025 : 0.02;
    const double steps = live_steps() * 0.2 + steps_ * kept * thousand_accumulators() * product;
    return 3 + longest(overlap, memory, blocks_ * (1 + std::max(steps, kilobytes / 70)));
  }

  double portable(double memory) const {
    const double step = 0.09 + (tile_.rows + tile_.columns) * 0.001;
    const double work = 0.5 + thousand_accumulators() * 0.04 + live_steps() * step + products();
    const double latency = work + live_steps() * 0.9 / (setup_.stages - 1);
    return 3 + longest(overlap, memory, blocks_ * work, waves() * latency);
  }

  double gemv(double memory) const {
    const double rows = std::min<double>(static_cast<double>(setup_.problem.m), tile_.rows);
    const double work =
        0.4 + live_steps() * (rows + tile_.columns) * tile_.depth_bytes * 1.5e-5 + products();
    const double latency = 1 + std::ceil(live_steps() / tile_.warps()) * 0.9 / (setup_.stages - 1);
    // Memory serves whole lines better.
    const double run_ratio = tile_.columns * tile_.depth_bytes < 4096 ? 1.04 : 1;
    const double parts = setup_.out.bytes() * 4 * plan_.splits;
    return 2 + (plan_.splits > 1 ? 1.3 + transfer(parts) : 0) +
           longest(2 * overlap, memory * run_ratio, blocks_ * work, waves() * latency);
  }

  const GemmSetup& setup_;
  const MaskedPlan& plan_;
  const TileShape& tile_;
  double block_;
  double a_, b_, out_;  ///< The masks' densities.
  double steps_;
  double blocks_;  ///< Of each multiprocessor.
};

}  // namespace

double estimate_microseconds(const MaskedProblem& problem, const MaskedPlan& plan,
                             const GpuProperties& gpu) {
  const MaskedProblem turned = oriented(problem, plan);
  return MaskedEstimate(turned, plan, setup_of(turned, plan, gpu)).total();
}

}  // namespace wootz::detail::cuda
