#include "cpu/tiny_products.h"

#include "cpu/plan.h"
#include "cpu/scratch.h"
#include "cpu/threads.h"

namespace wootz::detail::cpu {
namespace {

struct TinyPlan {
  SeriesLoop loop;
  WorkspaceLayout layout;
  Index grain;    ///< Matrices that the loop takes at once.
  double cycles;  ///< A rough count for each matrix.
};

Index series_length(const GemmProblem& p) { return p.batch[p.batch.size() - 1]; }

TinyPlan plan_series(const GemmProblem& p, const Machine& machine) {
  const Kernels& kernels = machine.kernels_for(p.a.dtype, p.b.dtype);
  const Index vectors = ceil_div(p.n, kernels.lanes);
  const Index words = ceil_div(p.k, kernels.word_depth);
  const auto move_cycles = [&](const Matrices& x, Index rows, Index columns) {
    const Index width = ceil_div(columns, kernels.lanes);
    if (x.column_stride != 1 && columns > 1)
      return 100 + 10 * width * round_up(rows, kernels.lanes);
    return (x.dtype == DType::float32 ? 1 : 4) * rows * width;
  };
  const Index moves = (p.a.dtype == DType::float32 ? 0 : move_cycles(p.a, p.m, p.k)) +
                      move_cycles(p.b, p.k, p.n) + move_cycles(p.out, p.m, p.n);
  // A transposing packer pads to whole vectors, and a matrix starts at any row and word.
  const Index block_words = max_block_words + line_words;
  return {kernels.series_loop,
          {.a_words = (strip_rows + line_words) * packed_a_stride,
           .b_words = ceil_div(p.n, kernels.tile_columns) *
                      (block_words * kernels.tile_columns + line_words),
           .accumulators_rows = strip_rows,
           .accumulators_stride = round_up(p.n, line_words),
           .block_words = block_words},
          1,
          10 + moves + 0.6 * std::max<Index>(p.m * vectors, 4) * words};
}

TinyPlan plan_lanes(const GemmProblem& p, const Machine& machine) {
  const Kernels& kernels = *machine.isa.kernels;
  const Index lanes = kernels.lanes;
  const auto room = [&](Index elements) {
    return round_up((elements + lanes) * lanes, line_words);
  };
  const Index moved =
      round_up(p.m * p.k, lanes) + round_up(p.k * p.n, lanes) + 2 * round_up(p.m * p.n, lanes);
  const Index length = series_length(p);
  constexpr Index l1_words = 12 << 10;
  const double move_cycles = moved * lanes > l1_words ? 9 : 6;
  return {kernels.lanes_loop,
          {room(p.m * p.k), room(p.k * p.n), 1, room(p.m * p.n)},
          lanes,
          (move_cycles * moved + 0.6 * p.m * p.n * p.k) * ceil_div(length, lanes) / length};
}

void run(const GemmProblem& p, const TinyPlan& plan, const Machine& machine) {
  const int workers = useful_workers(plan.cycles * p.batch_count(), machine);
  float* const memory = scratch(workers * plan.layout.words());
  const int last = p.batch.size() - 1;
  const Index length = series_length(p);
  const Index count = round_up(ceil_div(p.batch_count(), Index{4} * workers), plan.grain);
  const Index pieces = ceil_div(length, count);
  parallel_for(p.batch_count() / length * pieces, workers, [&](Index task, int worker) {
    const Index first = take_coordinate(task, pieces) * count;
    const Series series{std::min(count, length - first), p.a.batch_strides[last],
                        p.b.batch_strides[last], p.c.batch_strides[last],
                        p.out.batch_strides[last]};
    plan.loop(whole_tile(p, task * length + first), series, plan.layout.at(memory, worker));
  });
}

}  // namespace

bool has_tiny_matrices(const GemmProblem& p, const Machine& machine) {
  // Past 16 a side, AMX and the dot loop are faster.
  constexpr Index few = 4;
  const bool suits_dots =
      (p.m <= few && p.b.row_stride == 1) || (p.n <= few && p.a.column_stride == 1);
  const Index longest_side =
      suits_dots || machine.amx_for(p.a.dtype, p.b.dtype) != nullptr ? 16 : 32;
  return !p.batch.empty() && !p.batch_invariant && p.m <= longest_side && p.n <= longest_side &&
         p.k > 0 && p.k <= longest_side;
}

void multiply_tiny_matrices(const GemmProblem& p, const Machine& machine) {
  const GemmProblem transposed = p.transposed();
  const TinyPlan lanes = plan_lanes(p, machine);
  const TinyPlan straight = plan_series(p, machine);
  const TinyPlan swapped = plan_series(transposed, machine);
  if (lanes.cycles < std::min(straight.cycles, swapped.cycles)) return run(p, lanes, machine);
  if (swapped.cycles < straight.cycles) return run(transposed, swapped, machine);
  run(p, straight, machine);
}

}  // namespace wootz::detail::cpu
