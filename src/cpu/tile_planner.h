#pragma once

// The tiles of one product on given kernels, and their time.

#include <algorithm>
#include <limits>

#include "cpu/coded_operand.h"
#include "cpu/machine.h"
#include "cpu/tile_plan.h"

namespace wootz::detail::cpu::tiling {

// Times are rough counts of cycles. They only have to rank the choices.
inline constexpr double run_start_cycles =
    30;  ///< For each row or column of B that is read in place.
inline constexpr double staging_cycles = 4;
inline constexpr double decode_cycles = 1;  ///< For a vector of codes.
/// What short runs, and the way through L1, add to a vector of words outside the dot loop.
inline constexpr double decoded_line_cycles = 3;
inline constexpr double scattered_out_cycles = 50;
inline constexpr Index page_bytes = 4096;
inline constexpr double barrier_cycles = 4000;
inline constexpr double split_dot_ratio = 1.2;  ///< Memory serves whole columns faster than parts.
/// Beside this, a wider search for tiles takes no time.
inline constexpr double long_work_cycles = 1e6;

/// To move a vector of words.
struct MoveCycles {
  double plain, transposed;
};

/// What the planner knows of a kind of micro-kernel.
struct Unit {
  Index grain;  ///< Rows and words are multiplied in whole multiples of this.
  Index max_block_words;
  double task_cycles;
  double multiply_add_cycles;  ///< For a word of A and a vector of B.
  MoveCycles a, b, out;
};

inline constexpr Unit vector_unit{1, max_block_words, 200, 0.5, {2, 8}, {5, 7}, {3, 7}};
// A word holds twice the elements, and there is less arithmetic to hide a load behind.
inline constexpr Unit amx_unit{16, max_amx_block_words, 1500, 0.08, {5, 12}, {9, 12}, {3, 8}};
// Both operands are split after they are packed. A core's other thread slows AMX more than it does
// vectors, so the six products count for more than they take alone.
inline constexpr Unit piece_unit{16, max_block_words, 1500, 0.33, {10, 18}, {15, 17}, {16, 20}};

inline const Unit& unit_of(Engine engine) {
  if (engine == Engine::vectors) return vector_unit;
  return engine == Engine::amx ? amx_unit : piece_unit;
}

/// A wider block of B saves little, and a core with a large L2 often shares it between two threads.
inline constexpr Index most_packed_b_words = (512 << 10) / sizeof(float);
/// Of a tile whose accumulators wait between blocks of K.
inline constexpr Index most_waiting_rows = 1536;

/// The dot loop has no panels, and its tiles can be cut finer.
inline constexpr Index dot_n_unit = 8;

enum class Loop { packed, dot, stream };

/// The size of the equal parts, in whole `unit`s, that cut `extent` into at most `parts`.
inline Index part_size(Index extent, Index parts, Index unit) {
  return std::min(extent, round_up(ceil_div(extent, parts), unit));
}

struct Candidate {
  Extents tile = {};
  double cycles = std::numeric_limits<double>::infinity();
};

/// Plans a problem in one of its two orientations.
class Planner {
 public:
  Planner(const GemmProblem& problem, const Kernels& kernels, const Machine& machine)
      : p_(problem), kernels_(kernels), l2_words_(machine.l2_bytes / Index{sizeof(float)}) {}

  Index a_stride() const { return unit_.max_block_words + line_words; }

  /// A transposing packer pads to whole vectors of rows, and a matrix of a stack starts at any row.
  Index stack_padding() const { return kernels_.lanes * a_stride(); }

  Planner packed(Unfolds unfolds) const {
    Planner planner = *this;
    // Windows pass through L1 first, unless they are read as rows of A.
    planner.a_cycles_ += unfolds.a && p_.a.column_stride != 1 ? staging_cycles : 0;
    planner.b_cycles_ += unfolds.b ? staging_cycles : 0;
    planner.loop_ = Loop::packed;
    return planner;
  }

  /// With codes in place of B, or of A if the problem is the transpose.
  Planner decoding(const CodedOperand& coded, Loop loop) const {
    Planner planner = *this;
    planner.loop_ = loop;
    Index& unit = coded.packs_k ? planner.k_unit_ : planner.n_unit_;
    unit = std::max<Index>(unit, coded.weights.group);
    if (coded.lhs != nullptr) {
      planner.k_unit_ = std::max<Index>(planner.k_unit_, coded.lhs->weights.group);
    }
    planner.most_dot_words_ = words(most_dot_codes);
    // A table gives 4-bit codes a whole vector of words at once.
    const double cycles = decode_cycles * (coded.weights.bits == 4 ? 1 : kernels_.word_depth);
    if (loop == Loop::dot) {
      planner.b_cycles_ = ceil_div(p_.m, coded_dot_rows) * cycles;
    } else if (loop == Loop::stream) {
      // Each band loads and stores the accumulators.
      planner.b_cycles_ = cycles + decoded_line_cycles + 2.0 * p_.m / words(stream_k);
    } else if (coded.packs_k) {
      planner.a_cycles_ = cycles + decoded_line_cycles;
    } else {
      planner.b_cycles_ = cycles + decoded_line_cycles + unit_.b.plain;
    }
    return planner;
  }

  /// For a plain product. A large result that is stored across its rows is written a few cache
  /// lines to a page, and each waits for memory.
  Planner storing_to_memory() const {
    Planner planner = *this;
    const bool is_scattered =
        p_.out.row_stride == 1 && p_.out.column_stride * size_of(p_.out.dtype) >= page_bytes;
    if (is_scattered && p_.m * p_.n > l2_words_) planner.out_cycles_ = scattered_out_cycles;
    return planner;
  }

  /// Whether B is read once, in place.
  bool is_skinny() const { return loop_ != Loop::packed; }

  /// The time of one matrix as a single tile.
  double untiled_cycles() const { return tile_cycles({p_.m, p_.n, p_.k}); }

  Candidate best_tiles(Index workers, bool may_split_k = true) const {
    Candidate best = even_tiles(workers, may_split_k);
    // The speed of AMX differs threefold with what a core's other thread does. Smaller tiles let
    // the faster workers take more.
    if (has_pieces_ && workers > 1 && best.cycles >= long_work_cycles)
      best.tile = even_tiles(2 * workers, may_split_k).tile;
    return best;
  }

  Plan plan(const Candidate& best, bool transposes, int workers) const {
    return {&kernels_,  main_loop(), transposes,
            best.tile,  workers,     workspace(best.tile, block_words(best.tile.k)),
            best.cycles};
  }

  /// For one worker, and tiles that are whole blocks of a mask.
  Plan masked_plan(Index block_size) const {
    Plan result = plan(best_tiles(1, false), false, 1);
    Extents& tile = result.tile;
    tile = {std::min(p_.m, round_up(tile.m, block_size)), round_up(tile.n, block_size), tile.k};
    const Index block = loop_ == Loop::stream ? words(block_size)
                                              : round_up(block_words(tile.k), words(block_size));
    result.workspace = workspace(tile, block);
    return result;
  }

 private:
  /// The fastest for workers of one speed.
  Candidate even_tiles(Index workers, bool may_split_k) const {
    Candidate best;
    may_split_k = may_split_k && !p_.batch_invariant;
    const Index most_parts =
        may_split_k ? std::clamp<Index>(words(p_.k) / max_block_words, 1, workers) : 1;
    for (Index parts = most_parts; parts > 0; parts /= 2) {
      const Index k = part_size(p_.k, parts, k_unit_);
      const Extents largest = largest_tile(k);
      const Index least_rows = ceil_div(p_.m, largest.m);
      const Index least_columns = ceil_div(p_.n, largest.n);
      for (Index columns = least_columns; columns < least_columns + workers / parts; ++columns) {
        // Cut the rows further if that gives work to threads that would idle in the last round.
        const Index stacks = batch_count_ * parts * columns;
        const Index least_tasks = round_up(stacks * least_rows, workers);
        // Tiles are whole panels wide, so another round or two may share long work more evenly.
        for (Index extra = 0; extra <= 2; ++extra) {
          const Index rows = is_skinny() ? 1 : (least_tasks + extra * workers) / stacks;
          const Extents tile{part_size(p_.m, rows, kernels_.tile_rows),
                             part_size(p_.n, columns, loop_ == Loop::dot ? dot_n_unit : n_unit_),
                             k};
          const double cycles = total_cycles(tile, workers);
          if (cycles < best.cycles) best = {tile, cycles};
          if (workers == 1 || is_skinny() || cycles < long_work_cycles) break;
        }
      }
    }
    return best;
  }

  MainLoop main_loop() const {
    if (loop_ == Loop::dot) return kernels_.dot_loop;
    return loop_ == Loop::stream ? kernels_.stream_loop : kernels_.packed_loop;
  }

  WorkspaceLayout workspace(const Extents& tile, Index block) const {
    Index stride = round_up(tile.n, line_words) + line_words;
    // An odd number of lines spreads the rows of a tile register over the sets of L1.
    if (is_amx_) stride |= line_words;
    if (loop_ == Loop::dot) return {tile.m * (block + line_words), 0, tile.m, stride, block};
    const Index panels = loop_ == Loop::packed ? ceil_div(tile.n, kernels_.tile_columns) : 0;
    const Index accumulators_rows = words(tile.k) > block ? tile.m : std::min(tile.m, strip_rows);
    const Index piece_words =
        (panels + 1) * (ceil_div(block, piece_step) * piece_step_words + line_words);
    return {strip_rows * a_stride(),
            panels * (block * kernels_.tile_columns + line_words) + (has_pieces_ ? piece_words : 0),
            round_up(accumulators_rows, unit_.grain), stride, block};
  }

  Index words(Index k) const { return ceil_div(k, kernels_.word_depth); }

  Index in_grains(Index count) const { return (count + unit_.grain - 1) & -unit_.grain; }

  Loop choose_loop() const {
    if (is_amx_ || p_.m > p_.n || p_.batch_invariant) return Loop::packed;
    // Each horizontal sum of the dot loop needs a run along K that pays for it.
    const bool lies_along_k =
        p_.b.row_stride != 0 && !is_nearer(p_.b.column_stride, p_.b.row_stride);
    if (lies_along_k && p_.m <= 12 && words(p_.k) >= 4 * p_.m) return Loop::dot;
    if (p_.b.column_stride == 1 && p_.m <= 24 && p_.n >= kernels_.tile_columns) return Loop::stream;
    return Loop::packed;
  }

  Index block_words(Index k) const {
    const Index most = loop_ == Loop::dot ? std::min(l2_words_ / 4 / p_.m, most_dot_words_)
                                          : unit_.max_block_words;
    const Index length = std::max<Index>(words(k), 1);
    return round_up(ceil_div(length, ceil_div(length, most)), words(k_unit_));
  }

  Extents largest_tile(Index k) const {
    if (is_skinny()) return {p_.m, std::max(l2_words_ / 4 / p_.m, kernels_.tile_columns), k};
    // Packed B takes most of L2. The accumulators of all rows are kept only between blocks of K.
    const Index block = block_words(k);
    const Index columns =
        std::min(l2_words_ * 3 / 4, most_packed_b_words) / std::max(block, max_block_words / 2);
    return {words(k) > block ? most_waiting_rows : p_.m, has_pieces_ ? columns / 2 : columns, k};
  }

  /// The time to move a vector that lies along an axis with `stride`, or has to be transposed.
  double move_cycles(Index stride, Index other_stride, MoveCycles cycles) const {
    const auto [plain, transposed] = cycles;
    if (stride == 1) return plain;
    if (other_stride == 1) return transposed;
    return (is_nearer(other_stride, stride) ? transposed : plain) + 1.0 * kernels_.lanes;
  }

  double tile_cycles(const Extents& tile) const {
    const double m = tile.m;
    const double k = in_grains(words(tile.k));
    const double n_vectors = ceil_div(tile.n, kernels_.lanes);
    const Index runs = loop_ == Loop::stream ? tile.k : loop_ == Loop::dot ? tile.n : 0;
    return unit_.task_cycles + runs * run_start_cycles + m * k / kernels_.lanes * a_cycles_ +
           n_vectors * (in_grains(tile.m) * k * unit_.multiply_add_cycles + k * b_cycles_ +
                        m * out_cycles_);
  }

  double total_cycles(const Extents& tile, Index workers) const {
    const Index parts = p_.k > tile.k ? ceil_div(p_.k, tile.k) : 1;
    const Index tasks = batch_count_ * parts * ceil_div(p_.m, tile.m) * ceil_div(p_.n, tile.n);
    const double cycles = ceil_div(tasks, workers) * tile_cycles(tile);
    if (parts == 1) return cycles;
    // Partial sums cross from one core to another, about a word a cycle. Those that outgrow L2 go
    // to memory and back, on every core at once.
    const double partial_words = 1.0 * batch_count_ * parts * p_.m * p_.n / workers;
    return cycles * (loop_ == Loop::dot ? split_dot_ratio : 1) + barrier_cycles +
           partial_words * (partial_words > l2_words_ ? 4 : 1);
  }

  const GemmProblem& p_;
  const Kernels& kernels_;
  bool is_amx_ = kernels_.engine != Engine::vectors;
  bool has_pieces_ = kernels_.engine == Engine::pieces;
  const Unit& unit_ = unit_of(kernels_.engine);
  Index l2_words_;
  Index batch_count_ = p_.batch_count();
  Loop loop_ = choose_loop();
  double a_cycles_ = move_cycles(p_.a.column_stride, p_.a.row_stride, unit_.a);
  double b_cycles_ = move_cycles(p_.b.column_stride, p_.b.row_stride, unit_.b);
  double out_cycles_ = move_cycles(p_.out.column_stride, p_.out.row_stride, unit_.out);
  // Tiles, and blocks along K, are whole multiples of these.
  Index k_unit_ = has_pieces_ ? piece_step : line_words * kernels_.word_depth;
  Index n_unit_ = kernels_.tile_columns;
  Index most_dot_words_ = l2_words_;
};

}  // namespace wootz::detail::cpu::tiling
