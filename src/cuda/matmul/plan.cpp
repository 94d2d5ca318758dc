#include "cuda/matmul/plan.h"

#include <limits>

#include "wootz/kernels/matmul/params.h"

namespace wootz::detail::cuda {
namespace {

/// Beside Hopper's usual tiles. With a few hundred rows or one or two rounds of tiles, the one that
/// fits best wastes up to a third less of the card.
constexpr std::array fitting_tiles{
    TileShape{.rows = 256, .columns = 112, .warp_rows = 8},
    TileShape{.rows = 192, .columns = 192, .warp_rows = 12},
    TileShape{.rows = 192, .columns = 96, .warp_rows = 12},
    TileShape{.rows = 192, .columns = 64, .warp_rows = 12},
    TileShape{.rows = 128, .columns = 208, .warp_rows = 8},
    TileShape{.rows = 128, .columns = 176, .warp_rows = 8},
    TileShape{.rows = 128, .columns = 144, .warp_rows = 8},
    TileShape{.rows = 128, .columns = 112, .warp_rows = 8},
    TileShape{.rows = 128, .columns = 80, .warp_rows = 8},
    TileShape{.rows = 64, .columns = 32, .warp_rows = 4},
    TileShape{.rows = 64, .columns = 192, .warp_rows = 4, .pingpong = true},
    TileShape{.rows = 64, .columns = 96, .warp_rows = 4, .pingpong = true},
};

/// For a few rows on a large matrix. Memory serves the longer runs of a deep tile better, and a
/// block that takes half a multiprocessor lets the next kernel start beside it.
constexpr std::array streaming_tiles{
    TileShape{.rows = 64, .columns = 32, .warp_rows = 4, .depth_bytes = 256},
    TileShape{.rows = 64, .columns = 32, .warp_rows = 4, .resident_blocks = 2},
    TileShape{.rows = 64, .columns = 16, .warp_rows = 4, .resident_blocks = 2},
};

/// Less work takes hardly longer than its launch, and is not worth more kernels.
bool is_worth_fitting(const GemmProblem& problem) {
  const auto padded = [](std::int64_t size) { return real(std::max<std::int64_t>(size, 64)); };
  return padded(problem.m) * padded(problem.n) * real(problem.k) * real(problem.batch_count()) >=
         0x1p28;
}

void fit_outer(GemmSetup& setup) {
  using namespace kernels;
  const TileShape& tile = setup.plan.tile;
  const int depth =
      static_cast<int>(std::min<std::int64_t>(setup.problem.k, outer_stages * outer_depth));
  setup.stages = outer_stages;
  setup.block = {outer_threads, 4 * outer_pitch(tile.rows, tile.columns) * depth,
                 (tile.accumulators_per_thread() > 32 ? 4 : 6) - int{setup.problem.has_c()}, 16};
  // It streams, and so does best with neighbours along a row.
  setup.work.across = true;
  setup.work.band = std::numeric_limits<int>::max();
}

/// Whether one warp would issue a step's boxes more slowly than the tile multiplies them. Two start
/// a little later, so they pay only where L2 does not set the pace.
bool outruns_one_warp(const GemmSetup& setup) {
  const GemmPlan& plan = setup.plan;
  if (plan.loop != Loop::hopper || plan.tile.rows * plan.tile.columns > 128 * 80) return false;
  return plan.tile.rows + plan.tile.columns <= 128 || plan.cluster.blocks() > 2 ||
         !setup.a.k_major || !setup.b.k_major;
}

/// A small weight is the same for every tile. All blocks would ask L2 for its few lines again and
/// again, which can take longer than the rest.
void hold_shared_operand(GemmSetup& setup) {
  const GemmPlan& plan = setup.plan;
  if (plan.loop != Loop::hopper || plan.makes_pieces() || plan.splits * plan.cluster_splits > 1 ||
      setup.addend == Addend::ring || setup.stages % setup.work.k_steps != 0)
    return;
  setup.a.is_held = setup.a.stored.distinct == 1 && setup.work.cluster_rows() == 1;
  setup.b.is_held = setup.b.stored.distinct == 1 && setup.work.cluster_columns() == 1;
}

class MatmulCandidates {
 public:
  MatmulCandidates(const GemmProblem& problem, const GpuProperties& gpu) : gpu_(gpu) {
    const bool has_tiles = problem.k > 0 && problem.k < depth_limit;
    for (const bool transposed : {false, true}) {
      MatmulPlan plan{{.transposed = transposed}};
      const GemmProblem turned = oriented(problem, plan);
      const bool stores_rows = transposed == has_adjacent_rows(problem);
      if (stores_rows && !(problem.batch_invariant && has_tiles)) {
        add_dots(turned, plan);
        add_outer(turned, plan);
      }
      if (!has_tiles) continue;
      for (const Arithmetic arithmetic : arithmetics_for(problem)) {
        for (const Loop loop : {Loop::portable, Loop::hopper}) {
          plan.loop = loop;
          plan.arithmetic = arithmetic;
          plan.pairs_pieces = plan.makes_pieces();
          add_tiles(turned, plan, tiles_of(loop), stores_rows);
        }
        if (arithmetic == Arithmetic::half && is_worth_fitting(problem)) {
          add_tiles(turned, plan, fitting_tiles, stores_rows);
          if (turned.n <= 64 && problem.k >= 1024)
            add_tiles(turned, plan, streaming_tiles, stores_rows);
        }
        if (arithmetic == Arithmetic::tf32 && stores_rows) add_register_tiles(turned, plan);
      }
    }
  }

  std::vector<MatmulPlan> plans;

 private:
  void add_dots(const GemmProblem& problem, MatmulPlan plan) {
    for (int k_bits = 0; 1 << k_bits <= kernels::dot_threads; ++k_bits) {
      const std::int64_t blocks = dot_blocks(problem, {k_bits});
      if (k_bits > 0 && (1 << k_bits > problem.k || blocks > grid_limit)) break;
      for (const bool along_lanes : {true, false}) {
        if (!along_lanes && (k_bits == 0 || k_bits > 5)) continue;
        plan.dots = {k_bits, along_lanes};
        // Splitting pays only once a block has run out of threads for K.
        const bool splits = k_bits == (along_lanes ? 8 : 3);
        add_splits(plan, split_counts(blocks, splits ? problem.k >> k_bits >> 3 : 0, 8, gpu_));
      }
    }
  }

  void add_outer(const GemmProblem& problem, MatmulPlan plan) {
    using namespace kernels;
    if (problem.a.dtype != DType::float32 || problem.b.dtype != DType::float32) return;
    if (problem.k == 0 || problem.k > 128 || problem.epilogue != nullptr) return;
    // The narrow shape writes short rows better, and the square one reads less of each stage.
    for (const auto& [rows, columns] : {std::pair{16, 2}, {8, 8}}) {
      plan.thread_columns = columns;
      for (int lanes = columns; lanes <= outer_threads; lanes *= 2) {
        plan.tile = {.rows = outer_threads / lanes * rows,
                     .columns = lanes * columns,
                     .warp_rows = outer_threads / 32,
                     .depth_bytes = 4 * outer_depth};
        // Few lanes write short runs, so they must span the whole row.
        if (lanes < 8 && plan.tile.columns < problem.n) continue;
        GemmSetup setup(problem, GemmStacks(problem), plan, gpu_);
        fit_outer(setup);
        const bool four_fit = setup.block.shared_bytes <= 55 << 10;
        if (four_fit && setup.work.tiles() <= grid_limit) plans.push_back(plan);
      }
    }
  }

  /// They spare a copy of B.
  void add_register_tiles(const GemmProblem& problem, MatmulPlan plan) {
    const Stack b = GemmStacks(problem).b;
    if (b.row_major() || b.dtype != DType::float32 || !b.transposed().fits_tensor_map() ||
        problem.epilogue != nullptr)
      return;
    plan.b_in_registers = true;
    add_tiles(problem, plan, tf32_register_tiles(), true);
  }

  void add_tiles(const GemmProblem& problem, MatmulPlan plan, std::span<const TileShape> tiles,
                 bool stores_rows) {
    const GemmStacks stacks(problem);
    for (const TileShape& tile : tiles) {
      plan.tile = tile;
      plan.pads_b = tile.has_part_panel();
      if (!suits(plan, problem, gpu_)) continue;
      // Storing columns pays where it lets the rows be the tile's flexible side. Without TMA it is
      // slow, so they must be few.
      const bool has_few_rows = problem.n <= 2 * tile.columns && problem.n < problem.m;
      const bool fits_rows = tile.has_part_panel() && stacks.b.row_major() &&
                             (!problem.has_c() || problem.c.column_stride == 0) &&
                             GemmSetup(problem, stacks, plan, gpu_).turned_store;
      if (!stores_rows && !has_few_rows && !fits_rows) continue;
      for (const bool repack : {false, true}) {
        if (choose_repacking(plan, stacks, repack)) add_grids(problem, stacks, plan);
      }
    }
  }

  void add_grids(const GemmProblem& problem, const GemmStacks& stacks, MatmulPlan plan) {
    const GemmSetup setup(problem, stacks, plan, gpu_);
    if (!setup.fits() || !setup.reads_operands()) return;
    for (const kernels::ClusterShape cluster : cluster_shapes) {
      kernels::DenseWork work = setup.work;
      work.cluster = plan.cluster = cluster;
      if (!fills_cluster(plan, problem) || work.tiles() > grid_limit) continue;
      add_splits(plan, split_counts(work.tiles(), setup.splittable_steps(),
                                    plan.loop == Loop::hopper ? 1 : 4, gpu_));
    }
    if (plan.loop != Loop::hopper || plan.makes_pieces() || !is_worth_fitting(problem)) return;
    for (const kernels::ClusterShape cluster : large_cluster_shapes) {
      plan.cluster = cluster;
      if (fills_cluster(plan, problem)) add_one_round(setup, plan);
    }
    if (plan.b_in_registers || plan.tile.pingpong) return;
    plan.cluster = {};
    for (const int blocks : {2, 4}) {
      plan.cluster_splits = blocks;
      add_one_round(setup, plan);
    }
  }

  /// The plan as it is, and with the most splits, if its blocks can all run at once.
  void add_one_round(const GemmSetup& setup, MatmulPlan plan) {
    kernels::DenseWork work = setup.work;
    work.cluster = plan.cluster;
    const std::int64_t room =
        usable_multiprocessors(plan, gpu_) / plan.cluster_splits / work.tiles();
    const int splits = static_cast<int>(
        std::min<std::int64_t>(room, setup.splittable_steps() / plan.cluster_splits / 4));
    if (plan.cluster_splits > 1 ? splits == 0 : room == 0) return;
    add_splits(plan, splits > 1 ? std::vector{1, splits} : std::vector{1});
  }

  void add_splits(MatmulPlan plan, const std::vector<int>& counts) {
    for (const int count : counts) {
      plan.splits = count;
      plans.push_back(plan);
    }
  }

  const GpuProperties& gpu_;
};

}  // namespace

std::string to_string(const MatmulPlan& plan) {
  if (plan.tile.rows > 0) return to_string(plan, "outer");
  const auto [k_bits, along_lanes] = plan.dots;
  return to_string(plan, join(along_lanes ? "dots lanes=" : "dots groups=", 1 << k_bits).c_str());
}

GemmSetup setup_of(const GemmProblem& problem, const MatmulPlan& plan, const GpuProperties& gpu) {
  const GemmProblem turned = oriented(problem, plan);
  GemmSetup setup(turned, GemmStacks(turned), plan, gpu);
  if (plan.thread_columns > 0) fit_outer(setup);
  setup.loads_apart = outruns_one_warp(setup);
  hold_shared_operand(setup);
  return setup;
}

std::vector<MatmulPlan> candidate_plans(const GemmProblem& problem, const GpuProperties& gpu) {
  return MatmulCandidates(problem, gpu).plans;
}

}  // namespace wootz::detail::cuda
