#include "cuda/gemm/plan.h"

namespace wootz::detail::cuda {
namespace {

constexpr std::array hopper_tiles{
    TileShape{.rows = 128, .columns = 256, .warp_rows = 8},
    TileShape{.rows = 256, .columns = 128, .warp_rows = 8},
    TileShape{.rows = 128, .columns = 192, .warp_rows = 8},
    TileShape{.rows = 128, .columns = 160, .warp_rows = 8},
    TileShape{.rows = 128, .columns = 128, .warp_rows = 4, .pingpong = true},
    TileShape{.rows = 128, .columns = 128, .warp_rows = 8},
    TileShape{.rows = 128, .columns = 96, .warp_rows = 8},
    TileShape{.rows = 128, .columns = 64, .warp_rows = 8},
    TileShape{.rows = 64, .columns = 128, .warp_rows = 4, .pingpong = true},
    TileShape{.rows = 64, .columns = 64, .warp_rows = 4, .pingpong = true},
    TileShape{.rows = 64, .columns = 16, .warp_rows = 4},
};

constexpr std::array portable_tiles{
    TileShape{.rows = 128, .columns = 128, .warp_rows = 2, .warp_columns = 2},
    TileShape{.rows = 64, .columns = 128, .warp_rows = 2, .warp_columns = 2},
    TileShape{.rows = 64, .columns = 64, .warp_rows = 2, .warp_columns = 2},
    TileShape{.rows = 64, .columns = 64, .warp_rows = 4},
    TileShape{.rows = 128, .columns = 32, .warp_rows = 4},
    TileShape{.rows = 32, .columns = 32, .warp_rows = 2, .warp_columns = 2},
    TileShape{.rows = 64, .columns = 16, .warp_rows = 4},
    TileShape{.rows = 64, .columns = 128, .warp_rows = 2, .warp_columns = 2, .depth_bytes = 32},
    TileShape{.rows = 64, .columns = 64, .warp_rows = 2, .warp_columns = 2, .depth_bytes = 32},
};

constexpr std::array tf32_tiles{
    TileShape{.rows = 256, .columns = 128, .warp_rows = 1, .warp_columns = 8},
    TileShape{.rows = 128, .columns = 256, .warp_rows = 1, .warp_columns = 8},
    TileShape{.rows = 128, .columns = 128, .warp_rows = 1, .warp_columns = 8},
    TileShape{.rows = 64, .columns = 192, .warp_rows = 1, .warp_columns = 12}};

}  // namespace

std::span<const TileShape> tiles_of(Loop loop) {
  if (loop == Loop::hopper) return hopper_tiles;
  return portable_tiles;
}

std::span<const TileShape> tf32_register_tiles() { return tf32_tiles; }

std::vector<Arithmetic> arithmetics_for(DType a, DType b, Precision precision) {
  if (a == b && is_half(a)) return {Arithmetic::half};
  if (precision == Precision::tf32) return {Arithmetic::fma, Arithmetic::tf32};
  return {Arithmetic::fma, Arithmetic::split, Arithmetic::pieces};
}

std::vector<Arithmetic> arithmetics_for(const GemmProblem& problem) {
  std::vector<Arithmetic> ways =
      arithmetics_for(problem.a.dtype, problem.b.dtype, problem.precision);
  if (problem.batch_invariant) ways.resize(1);
  return ways;
}

bool suits(const GemmPlan& plan, const GemmProblem& problem, const GpuProperties& gpu) {
  const TileShape& tile = plan.tile;
  if (plan.loop == Loop::hopper && !gpu.hopper) return false;
  const bool is_narrow =
      tile.columns < (plan.loop == Loop::hopper ? 32 : 64) && tile.rows > tile.columns;
  if (is_narrow && problem.n > 3 * tile.columns) return false;
  // These only serve to fill the card's last round better.
  if (tile.has_part_panel()) {
    return plan.arithmetic == Arithmetic::half && problem.m > tile.rows / 2 && problem.n > 64 &&
           (problem.b.row_stride == 1 || plan.pads_b);
  }
  if (tile.rows > 128 && problem.m <= 128) return false;
  if (tile.depth_bytes < 128 && (problem.k > 48 || plan.makes_pieces())) return false;
  if (tile.stops_early() && plan.loop == Loop::portable)
    return plan.arithmetic == Arithmetic::split;
  // Accurate float32 needs two or three sets of accumulators, or unrolls into much code.
  const int accumulators = tile.accumulators_per_thread();
  if (plan.makes_pieces()) return accumulators >= 64 && accumulators <= 96 && !tile.pingpong;
  if (plan.arithmetic == Arithmetic::split || plan.arithmetic == Arithmetic::fma) {
    return plan.loop == Loop::portable && accumulators <= 32;
  }
  return plan.arithmetic == Arithmetic::half || plan.loop == Loop::hopper || accumulators <= 64;
}

bool choose_repacking(GemmPlan& plan, const GemmStacks& stacks, bool optional) {
  const auto is_slow = [&](const Stack& operand) {
    return !as_stored(operand).aligned_rows(16) ||
           (plan.arithmetic != Arithmetic::half && operand.dtype != DType::float32);
  };
  const auto is_unreadable = [&](const Stack& operand, bool needs_k_major) {
    if (plan.makes_pieces()) return true;
    return plan.loop == Loop::hopper &&
           (is_slow(operand) || !as_stored(operand).fits_tensor_map() ||
            (!operand.row_major() && needs_k_major));
  };
  // A copy pays only if it is read many times or is the small operand, and must expand nothing.
  const int many_rows = plan.makes_pieces() ? 64 : 128;
  const auto may_repack = [&](const Stack& operand, const Stack& other) {
    return !operand.repeats() && (other.rows > many_rows || 4 * operand.bytes() <= other.bytes());
  };
  plan.repack_a = is_unreadable(stacks.a, plan.needs_k_major(plan.tile.rows));
  plan.repack_b = is_unreadable(
      stacks.b, plan.needs_k_major(plan.tile.columns) && !plan.b_in_registers && !plan.pads_b);
  if (optional) {
    // TMA slows down on rows that straddle cache lines.
    const auto could_gain = [&](const Stack& operand) {
      const Stack stored = as_stored(operand);
      return is_slow(operand) ||
             (plan.loop == Loop::hopper && stored.columns > 256 && stacks.a.rows > 512 &&
              stacks.b.rows > 512 && !stored.aligned_rows(64));
    };
    const bool gains_a = !plan.repack_a && could_gain(stacks.a) && may_repack(stacks.a, stacks.b);
    const bool gains_b = !plan.repack_b && could_gain(stacks.b) && may_repack(stacks.b, stacks.a);
    if (!gains_a && !gains_b) return false;
    plan.repack_a = plan.repack_a || gains_a;
    plan.repack_b = plan.repack_b || gains_b;
  }
  return (!plan.repack_a || may_repack(stacks.a, stacks.b)) &&
         (!plan.repack_b || may_repack(stacks.b, stacks.a));
}

bool has_adjacent_rows(const GemmProblem& problem) {
  const Matrices& out = problem.out;
  return problem.n == 1 ||
         (problem.m > 1 && std::abs(out.row_stride) < std::abs(out.column_stride));
}

bool fills_cluster(const GemmPlan& plan, const GemmProblem& problem) {
  const auto& [tile, cluster] = std::pair(plan.tile, plan.cluster);
  // A block's share of a tile is whole swizzled groups of rows.
  if (tile.columns % (8 * cluster.rows()) != 0) return cluster.blocks() == 1;
  return cluster.blocks() == 1 || (plan.loop == Loop::hopper && tile.columns >= 64 &&
                                   problem.m > tile.rows * (cluster.rows() - 1) &&
                                   problem.n > tile.columns * (cluster.columns() - 1));
}

int usable_multiprocessors(const GemmPlan& plan, const GpuProperties& gpu) {
  if (plan.cluster_splits * plan.cluster.blocks() <= 2) return gpu.multiprocessors;
  // That is the driver's answer for an H100 or an H200. Other cards get a cautious share.
  return gpu.multiprocessors == 132 ? 120 : gpu.multiprocessors * 3 / 4;
}

std::vector<int> split_counts(std::int64_t blocks, std::int64_t steps, int blocks_per_sm,
                              const GpuProperties& gpu) {
  std::vector<int> counts{1};
  const std::int64_t sms = gpu.multiprocessors;
  for (const int quarters : {1, 2, 4, 8, 12, 16, 32}) {
    if (quarters > 4 * blocks_per_sm) break;
    const std::int64_t target = sms * quarters / 4;
    const auto count = static_cast<int>(std::min(target / blocks, steps / 2));
    if (count > counts.back()) counts.push_back(count);
  }
  return counts;
}

std::string to_string(const GemmPlan& plan, const char* own_loop) {
  const std::array loops{"portable", "hopper", own_loop};
  constexpr std::array arithmetics{" half ",   " fma ",   " tf32 ",   " split ",
                                   " pieces ", " bytes ", " widened "};
  const auto by = [](auto x, auto y) { return std::to_string(x) + "x" + std::to_string(y); };
  const TileShape& tile = plan.tile;
  std::string text = loops.at(static_cast<int>(plan.loop));
  if (tile.rows > 0) {
    text += arithmetics.at(static_cast<int>(plan.arithmetic)) + by(tile.rows, tile.columns) +
            " warps=" + by(tile.warp_rows, tile.warp_columns);
  }
  if (tile.depth_bytes < 128) text += " shallow";
  if (tile.depth_bytes > 128) text += " deep=" + std::to_string(tile.depth_bytes);
  if (tile.resident_blocks > 0) text += " resident=" + std::to_string(tile.resident_blocks);
  if (tile.pingpong) text += " pingpong";
  if (plan.cluster.blocks() > 1)
    text += " cluster=" + by(plan.cluster.rows(), plan.cluster.columns());
  if (plan.cluster_splits > 1) text += " cluster_splits=" + std::to_string(plan.cluster_splits);
  if (plan.splits > 1) text += " splits=" + std::to_string(plan.splits);
  if (plan.transposed) text += " transposed";
  if (plan.repack_a) text += " repack_a";
  if (plan.repack_b) text += " repack_b";
  return text;
}

}  // namespace wootz::detail::cuda
