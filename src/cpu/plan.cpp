#include "cpu/plan.h"

#include <algorithm>
#include <limits>

namespace wootz::detail::cpu {
namespace {

// Times are rough counts of cycles. They only have to rank the choices.
constexpr double row_start_cycles = 30;
constexpr double staging_cycles = 4;
constexpr double decode_cycles = 1;  ///< For a vector of codes.
/// What short runs, and the way through L1, add to a vector of words outside the dot loop.
constexpr double decoded_line_cycles = 3;
constexpr double scattered_out_cycles = 50;
constexpr Index page_bytes = 4096;
constexpr double barrier_cycles = 4000;
constexpr double least_cycles_per_worker = 8000;
/// Beside this, a wider search for tiles takes no time.
constexpr double long_work_cycles = 1e6;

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

constexpr Unit vector_unit{1, max_block_words, 200, 0.5, {2, 8}, {5, 7}, {3, 7}};
// A word holds twice the elements, and there is less arithmetic to hide a load behind.
constexpr Unit amx_unit{16, max_amx_block_words, 1500, 0.08, {5, 12}, {9, 12}, {3, 8}};

/// A wider block of B saves little, and a core with a large L2 often shares it between two threads.
constexpr Index most_packed_b_words = (512 << 10) / sizeof(float);
/// Of a tile whose accumulators wait between blocks of K.
constexpr Index most_waiting_rows = 1536;

/// For a skinny loop on quantized weights.
constexpr Index most_coded_rows = 24;

enum class Loop { packed, dot, stream };

/// The size of the equal pieces, in whole `unit`s, that cut `extent` into at most `pieces`.
Index piece_size(Index extent, Index pieces, Index unit) {
  return std::min(extent, round_up(ceil_div(extent, pieces), unit));
}

struct Candidate {
  Extents tile = {};
  double cycles = std::numeric_limits<double>::infinity();
};

/// Plans a problem in one of its two orientations.
class Planner {
 public:
  Planner(const GemmProblem& problem, const Kernels& kernels, const Machine& machine)
      : p_(problem),
        kernels_(kernels),
        is_amx_(&kernels == machine.isa.amx_kernels),
        l2_words_(machine.l2_bytes / Index{sizeof(float)}) {}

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
    Candidate best;
    may_split_k = may_split_k && !p_.batch_invariant;
    const Index most_parts =
        may_split_k ? std::clamp<Index>(words(p_.k) / max_block_words, 1, workers) : 1;
    for (Index parts = most_parts; parts > 0; parts /= 2) {
      const Index k = piece_size(p_.k, parts, k_unit_);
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
          const Extents tile{piece_size(p_.m, rows, kernels_.tile_rows),
                             piece_size(p_.n, columns, n_unit_), k};
          const double cycles = total_cycles(tile, workers);
          if (cycles < best.cycles) best = {tile, cycles};
          if (workers == 1 || is_skinny() || cycles < long_work_cycles) break;
        }
      }
    }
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
    return {strip_rows * a_stride(), panels * (block * kernels_.tile_columns + line_words),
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
    return {words(k) > block ? most_waiting_rows : p_.m, columns, k};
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
    const double row_starts = loop_ == Loop::stream ? tile.k * row_start_cycles : 0;
    return unit_.task_cycles + row_starts + m * k / kernels_.lanes * a_cycles_ +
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
    return cycles + barrier_cycles + partial_words * (partial_words > l2_words_ ? 4 : 1);
  }

  const GemmProblem& p_;
  const Kernels& kernels_;
  bool is_amx_;
  const Unit& unit_ = is_amx_ ? amx_unit : vector_unit;
  Index l2_words_;
  Index batch_count_ = p_.batch_count();
  Loop loop_ = choose_loop();
  double a_cycles_ = move_cycles(p_.a.column_stride, p_.a.row_stride, unit_.a);
  double b_cycles_ = move_cycles(p_.b.column_stride, p_.b.row_stride, unit_.b);
  double out_cycles_ = move_cycles(p_.out.column_stride, p_.out.row_stride, unit_.out);
  // Tiles, and blocks along K, are whole multiples of these.
  Index k_unit_ = line_words * kernels_.word_depth;
  Index n_unit_ = kernels_.tile_columns;
  Index most_dot_words_ = l2_words_;
};

/// AMX takes the products that no skinny loop does, unless they are too small to pay for it.
const Kernels& choose_kernels(const GemmProblem& problem, const Machine& machine,
                              bool may_be_skinny = true) {
  const Kernels& vectors = machine.kernels_for(problem.a.dtype, problem.b.dtype);
  const Kernels* const amx = machine.amx_for(problem.a.dtype, problem.b.dtype);
  if (amx == nullptr) return vectors;
  if (problem.batch_invariant && problem.k > 0) return *amx;
  const GemmProblem transposed = problem.transposed();
  const Planner straight(problem, vectors, machine);
  const Planner swapped(transposed, vectors, machine);
  if (may_be_skinny && (straight.is_skinny() || swapped.is_skinny())) return vectors;
  const double amx_cycles = std::min(Planner(problem, *amx, machine).untiled_cycles(),
                                     Planner(transposed, *amx, machine).untiled_cycles());
  return amx_cycles < std::min(straight.untiled_cycles(), swapped.untiled_cycles()) ? *amx
                                                                                    : vectors;
}

}  // namespace

Plan plan_gemm(const GemmProblem& problem, const Machine& machine) {
  const Kernels& kernels = choose_kernels(problem, machine);
  const GemmProblem transposed = problem.transposed();
  const Planner straight = Planner(problem, kernels, machine).storing_to_memory();
  const Planner swapped = Planner(transposed, kernels, machine).storing_to_memory();

  const auto plan_for = [&](int workers) {
    const Candidate first =
        swapped.is_skinny() && !straight.is_skinny() ? Candidate{} : straight.best_tiles(workers);
    const Candidate second = straight.is_skinny() ? Candidate{} : swapped.best_tiles(workers);
    return second.cycles < first.cycles ? swapped.plan(second, true, workers)
                                        : straight.plan(first, false, workers);
  };
  const Plan serial = plan_for(1);
  const int workers = useful_workers(serial.cycles, machine);
  return workers > 1 ? plan_for(workers) : serial;
}

Plan plan_group(const GemmProblem& problem, const Machine& machine, int workers) {
  const Kernels& kernels = choose_kernels(problem, machine);
  const GemmProblem transposed = problem.transposed();
  const Planner straight(problem, kernels, machine);
  const Planner swapped(transposed, kernels, machine);
  const Candidate first = straight.best_tiles(workers, false);
  // A skinny loop reads B in place, so its columns cannot be a stack.
  const Candidate second = straight.is_skinny() || swapped.is_skinny()
                               ? Candidate{}
                               : swapped.best_tiles(workers, false);
  Plan plan = second.cycles < first.cycles ? swapped.plan(second, true, workers)
                                           : straight.plan(first, false, workers);
  plan.workspace.a_words += straight.stack_padding();
  return plan;
}

Plan plan_coded(const GemmProblem& problem, const CodedOperand& coded, const Machine& machine,
                int workers, bool may_split_k) {
  const GemmProblem transposed = problem.transposed();
  Plan best{.cycles = std::numeric_limits<double>::infinity()};
  const auto consider = [&](const Kernels& kernels, Loop loop) {
    // Lines of codes are packed as rows, so that none has to be transposed.
    const bool transposes = coded.packs_k && loop == Loop::packed;
    const Planner planner =
        Planner(transposes ? transposed : problem, kernels, machine).decoding(coded, loop);
    const Candidate tiles = planner.best_tiles(workers, may_split_k);
    if (tiles.cycles >= best.cycles) return;
    best = planner.plan(tiles, transposes, workers);
    best.workspace.a_words += planner.stack_padding();
  };
  const DType dtype = problem.a.dtype;
  const Kernels& vectors = machine.kernels_for(dtype, dtype);
  const bool has_few_rows = problem.m <= most_coded_rows && !problem.batch_invariant;
  if (has_few_rows && !coded.packs_k) consider(vectors, Loop::stream);
  if (has_few_rows && coded.packs_k && coded.weights.words.column_stride == 1) {
    const bool is_whole_vectors = problem.k % (vectors.lanes * vectors.word_depth) == 0;
    // One row does not pay for rounding values into pairs, unless a table has done that.
    const bool pairs_pay = problem.m > 1 || coded.weights.bits == 4;
    consider(is_whole_vectors && pairs_pay ? vectors : *machine.isa.kernels, Loop::dot);
  }
  const bool has_amx = dtype == DType::bfloat16 && machine.isa.amx_kernels != nullptr;
  if (!(has_amx && problem.batch_invariant)) consider(vectors, Loop::packed);
  if (has_amx) consider(*machine.isa.amx_kernels, Loop::packed);
  return best;
}

Plan plan_masked(const MaskedProblem& problem, const Machine& machine) {
  const Kernels& kernels = choose_kernels(problem.gemm, machine);
  const Index size = problem.block_size;
  // A tile ends where the list of blocks along K changes, and narrow tiles pack more often.
  const auto cycles_per_result = [&](const MaskedProblem& oriented) {
    GemmProblem tile = oriented.gemm;
    if (Planner(tile, kernels, machine).is_skinny()) return 0.0;
    if (oriented.a_mask.row_stride != 0) tile.m = size;
    if (oriented.b_mask.column_stride != 0 || oriented.out_mask.column_stride != 0) tile.n = size;
    return Planner(tile, kernels, machine).best_tiles(1, false).cycles / tile.m / tile.n;
  };
  const MaskedProblem transposed = problem.transposed();
  const bool transposes = cycles_per_result(transposed) < cycles_per_result(problem);
  const GemmProblem& gemm = transposes ? transposed.gemm : problem.gemm;
  Plan plan = Planner(gemm, kernels, machine).masked_plan(size);
  plan.transposes = transposes;
  return plan;
}

Plan plan_packed(const GemmProblem& problem, Unfolds unfolds, const Machine& machine, int workers,
                 bool may_split_k) {
  const Kernels& kernels = choose_kernels(problem, machine, /*may_be_skinny=*/false);
  const GemmProblem transposed = problem.transposed();
  const Planner straight = Planner(problem, kernels, machine).packed(unfolds);
  const Planner swapped = Planner(transposed, kernels, machine).packed({unfolds.b, unfolds.a});
  workers = std::min(
      workers, useful_workers(std::min(straight.best_tiles(1).cycles, swapped.best_tiles(1).cycles),
                              machine));
  const Candidate first = straight.best_tiles(workers, may_split_k);
  const Candidate second =
      unfolds.broadcasts_a ? Candidate{} : swapped.best_tiles(workers, may_split_k);
  return second.cycles < first.cycles ? swapped.plan(second, true, workers)
                                      : straight.plan(first, false, workers);
}

int useful_workers(double cycles, const Machine& machine) {
  return std::clamp<double>(cycles / least_cycles_per_worker, 1, machine.threads);
}

}  // namespace wootz::detail::cpu
