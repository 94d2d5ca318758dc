#include "cpu/plan.h"

#include <algorithm>
#include <limits>

#include "cpu/tile_planner.h"

namespace wootz::detail::cpu {
namespace {

using tiling::Candidate;
using tiling::Loop;
using tiling::Planner;

constexpr double least_cycles_per_worker = 8000;

/// For a skinny loop on quantized weights.
constexpr Index most_coded_rows = 24;

/// Splitting its operands costs each tile more, so AMX pays only on tiles that are large enough.
bool pieces_pay(const GemmProblem& problem, const Kernels& vectors, const Machine& machine,
                int workers) {
  const GemmProblem transposed = problem.transposed();
  const auto cycles = [&](const Kernels& kernels) {
    return std::min(Planner(problem, kernels, machine).best_tiles(workers).cycles,
                    Planner(transposed, kernels, machine).best_tiles(workers).cycles);
  };
  constexpr double clear_gain = 0.9;
  return cycles(*machine.isa.piece_kernels) < clear_gain * cycles(vectors);
}

/// AMX takes the products that no skinny loop does, unless they are too small to pay for it.
const Kernels& choose_kernels(const GemmProblem& problem, const Machine& machine, int workers,
                              bool may_be_skinny = true) {
  const Kernels& vectors = machine.kernels_for(problem.a.dtype, problem.b.dtype);
  const Kernels* amx = machine.amx_for(problem.a.dtype, problem.b.dtype);
  if (amx != nullptr && problem.batch_invariant && problem.k > 0) return *amx;
  // Where pieces yield to vectors depends on the other rows.
  if (amx == nullptr && !problem.batch_invariant) amx = machine.isa.piece_kernels;
  if (amx == nullptr) return vectors;
  const GemmProblem transposed = problem.transposed();
  const Planner straight(problem, vectors, machine);
  const Planner swapped(transposed, vectors, machine);
  if (may_be_skinny && (straight.is_skinny() || swapped.is_skinny())) return vectors;
  const double amx_cycles = std::min(Planner(problem, *amx, machine).untiled_cycles(),
                                     Planner(transposed, *amx, machine).untiled_cycles());
  const double vector_cycles = std::min(straight.untiled_cycles(), swapped.untiled_cycles());
  if (amx_cycles >= vector_cycles) return vectors;
  workers = std::min(workers, useful_workers(vector_cycles * problem.batch_count(), machine));
  return amx->engine == Engine::amx || pieces_pay(problem, vectors, machine, workers) ? *amx
                                                                                      : vectors;
}

/// The tiles of a masked product may be as narrow as a block, and are never made of pieces.
const Kernels& choose_masked_kernels(const MaskedProblem& problem, Machine machine) {
  machine.isa.piece_kernels = nullptr;
  return choose_kernels(problem.gemm, machine, 1);
}

}  // namespace

Plan plan_gemm(const GemmProblem& problem, const Machine& machine) {
  const Kernels& kernels = choose_kernels(problem, machine, machine.threads);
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
  const Kernels& kernels = choose_kernels(problem, machine, workers);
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
  if (!has_amx && machine.isa.piece_kernels != nullptr && !problem.batch_invariant)
    consider(*machine.isa.piece_kernels, Loop::packed);
  return best;
}

Plan plan_masked(const MaskedProblem& problem, const Machine& machine) {
  const Kernels& kernels = choose_masked_kernels(problem, machine);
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
  const Kernels& kernels = unfolds.broadcasts_a
                               ? *machine.isa.kernels
                               : choose_kernels(problem, machine, workers, /*may_be_skinny=*/false);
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
