#include "cpu/tiny_products.h"

#include "cpu/plan.h"
#include "cpu/scratch.h"
#include "cpu/threads.h"

namespace wootz::detail::cpu {

bool has_tiny_matrices(const GemmProblem& p) {
  // A larger B is better read in place, or by AMX.
  constexpr Index longest_side = 16;
  return !p.batch.empty() && !p.batch_invariant && p.m <= longest_side && p.n <= longest_side &&
         p.k > 0 && p.k <= longest_side;
}

void multiply_tiny_matrices(const GemmProblem& p, const Machine& machine) {
  constexpr double start_cycles = 50;
  const Kernels& kernels = machine.kernels_for(p.a.dtype, p.b.dtype);
  // A transposing packer pads to whole vectors, and a matrix starts at any row and word.
  const Index block_words = max_block_words + line_words;
  const WorkspaceLayout layout{.a_words = (strip_rows + line_words) * packed_a_stride,
                               .b_words = ceil_div(p.n, kernels.tile_columns) *
                                          (block_words * kernels.tile_columns + line_words),
                               .accumulators_rows = strip_rows,
                               .accumulators_stride = round_up(p.n, line_words),
                               .block_words = block_words};
  const double cycles = start_cycles + (p.m + 2.0) * (p.k + 2) * ceil_div(p.n, kernels.lanes);
  const int workers = useful_workers(cycles * p.batch_count(), machine);
  float* const memory = scratch(workers * layout.words());

  const int last = p.batch.size() - 1;
  const Index length = p.batch[last];
  const Index count = std::min(length, ceil_div(p.batch_count(), Index{4} * workers));
  const Index pieces = ceil_div(length, count);
  parallel_for(p.batch_count() / length * pieces, workers, [&](Index task, int worker) {
    const Index first = take_coordinate(task, pieces) * count;
    const Series series{std::min(count, length - first), p.a.batch_strides[last],
                        p.b.batch_strides[last], p.c.batch_strides[last],
                        p.out.batch_strides[last]};
    kernels.series_loop(whole_tile(p, task * length + first), series, layout.at(memory, worker));
  });
}

}  // namespace wootz::detail::cpu
