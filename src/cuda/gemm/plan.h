#pragma once

#include <array>
#include <span>

#include "cuda/planning/choices.h"
#include "cuda/planning/stack.h"

namespace wootz::detail::cuda {

struct TileShape {
  int rows = 0;
  int columns = 0;
  int warp_rows = 0;  ///< The grid of warps that shares a tile. On Hopper, 4 x 1 per warpgroup.
  int warp_columns = 1;
  bool pingpong = false;  ///< On Hopper, two such grids take tiles in turn.
  int depth_bytes = 128;  ///< Of a K block.

  int resident_blocks = 0;  ///< Of a multiprocessor, unless that follows from the rest.

  int warps() const { return warp_rows * warp_columns; }
  int accumulators_per_thread() const { return rows * columns / (32 * warps()); }
  /// Whether its columns end within a swizzled panel.
  bool has_part_panel() const { return columns > 64 && columns % 64 != 0; }
  /// Whether a BlockMMA of split float32 skips the columns past the edge.
  bool stops_early() const { return rows == 16 * warp_rows && columns >= 64 * warp_columns; }
  friend bool operator==(const TileShape&, const TileShape&) = default;
};

/// One way to compute a product in tiles. Operators add what their own parts need.
struct GemmPlan {
  Loop loop = Loop::own;
  Arithmetic arithmetic = Arithmetic::fma;
  bool transposed = false;  ///< Computes out^T = b^T @ a^T. The rest refers to that problem.
  bool repack_a = false;
  bool repack_b = false;
  int splits = 1;  ///< Of K. A second kernel adds up the parts.
  TileShape tile = {};
  kernels::ClusterShape cluster = {};
  /// B passes through registers, so it may have any order, and A must be K-major. The warps lie
  /// along the columns.
  bool b_in_registers = false;
  bool pads_b = false;  ///< Hopper loads whole panels of a B that is not K-major, for any tile.
  /// Two or four blocks of a cluster may share out the K of a tile, and add up their sums at once.
  int cluster_splits = 1;
  bool pairs_pieces = false;  ///< Each piece is loaded once, and a step is a whole K block.

  bool makes_pieces() const { return arithmetic == Arithmetic::pieces; }
  bool has_bytes() const { return arithmetic >= Arithmetic::bytes; }

  /// The type of an operand's shared tiles.
  DType element(DType operand) const {
    if (arithmetic == Arithmetic::half) return operand;
    if (has_bytes()) return DType::float8_e4m3fn;
    return makes_pieces() ? DType::bfloat16 : DType::float32;
  }

  /// The elements of such an operand in a K block.
  int depth(DType operand) const { return 8 * tile.depth_bytes / format_of(element(operand)).bits; }

  /// Pieces are laid out along K, and wgmma transposes only 16-bit tiles that are whole swizzled
  /// panels wide.
  bool needs_k_major(int extent) const {
    return makes_pieces() || has_bytes() ||
           (loop == Loop::hopper && (arithmetic != Arithmetic::half || extent % 64 != 0));
  }
};

template <class Problem>
Problem oriented(const Problem& problem, const GemmPlan& plan) {
  return plan.transposed ? problem.transposed() : problem;
}

std::span<const TileShape> tiles_of(Loop loop);

/// wgmma cannot transpose TF32, so a B that is not K-major passes through registers, in these.
std::span<const TileShape> tf32_register_tiles();

/// The ways to multiply its operands. For batch invariance there is one, whose unsplit sums have
/// the same bits in every loop, tile and orientation.
std::vector<Arithmetic> arithmetics_for(const GemmProblem& problem);
std::vector<Arithmetic> arithmetics_for(DType a, DType b, Precision precision);

/// Whether the plan's loop, tile and arithmetic go together, and suit a problem of this size.
bool suits(const GemmPlan& plan, const GemmProblem& problem, const GpuProperties& gpu);

/// Marks the operands that the loop cannot read in place or, if `optional`, reads slowly. Returns
/// whether that gives a plan worth trying.
bool choose_repacking(GemmPlan& plan, const GemmStacks& stacks, bool optional);

/// Whether neighbours in a column of the result are closer in memory than those in a row.
bool has_adjacent_rows(const GemmProblem& problem);

/// Whether the plan has no cluster, or one that its loop allows and the problem can fill.
bool fills_cluster(const GemmPlan& plan, const GemmProblem& problem);

/// A cluster lies within one group of multiprocessors, and those of over two blocks leave some
/// over.
int usable_multiprocessors(const GemmPlan& plan, const GpuProperties& gpu);

/// The numbers of splits worth trying for `blocks` blocks, each of which has `steps` to do.
std::vector<int> split_counts(std::int64_t blocks, std::int64_t steps, int blocks_per_sm,
                              const GpuProperties& gpu);

/// The cluster shapes worth trying.
inline constexpr std::array<kernels::ClusterShape, 3> cluster_shapes{{{0, 0}, {1, 0}, {0, 1}}};

/// These spare L2 more, which binds small tiles, and pay where they fit one round.
inline constexpr std::array<kernels::ClusterShape, 5> large_cluster_shapes{
    {{1, 1}, {2, 0}, {0, 2}, {2, 1}, {1, 2}}};

/// A tiled loop's K stays below this, since its step counter is 32-bit.
inline constexpr std::int64_t depth_limit = std::int64_t{1} << 33;

/// Tells plans apart, as in "hopper half 128x256 warps=8x1 cluster=2x1 splits=4".
std::string to_string(const GemmPlan& plan, const char* own_loop);

}  // namespace wootz::detail::cuda
