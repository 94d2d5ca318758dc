#include "cuda/quantized/fp8_coding.h"

#include <utility>

#include <bit>

#include "cuda/planning/stack.h"
#include "wootz/error.h"
#include "wootz/kernels/quantized/params.h"

namespace wootz::detail::cuda {
namespace {

using kernels::fp8_run;
using std::int64_t;

constexpr int most_held = 4;

/// The problem with blocks that are whole runs along its rows, cut into the cells of teams.
struct Fp8Cells : Fp8Problem {
  explicit Fp8Cells(const Fp8Problem& problem) : Fp8Problem(problem) {
    if (block_columns == 1 && columns > 1) block_rows > 1 ? transpose() : make_columns_a_batch();
    row_runs = ceil_div<int64_t>(block_columns, fp8_run);
    constexpr int64_t team_runs = int64_t{most_held} * kernels::coding_threads;
    has_two_passes =
        block_rows == rows && block_columns == columns && rows * row_runs > 4 * team_runs;
    if (!has_two_passes) return;
    // Each cell of the second pass reads the maxima of all.
    const int64_t runs = std::max(team_runs, ceil_div<int64_t>(rows * row_runs, 1024));
    row_runs = std::min(row_runs, runs);
    block_rows = runs / row_runs;
  }

  int64_t row_cells() const { return ceil_div(columns, row_runs * fp8_run); }
  int64_t column_cells() const { return ceil_div(rows, block_rows); }
  int64_t count() const { return element_count(batch) * row_cells() * column_cells(); }

  int64_t row_runs = 0;
  bool has_two_passes = false;

 private:
  void transpose() {
    std::swap(rows, columns);
    std::swap(block_rows, block_columns);
    for (Matrices* array : {&x, &codes, &scales}) *array = array->transposed();
  }

  void make_columns_a_batch() {
    batch.push_back(rows);
    rows = std::exchange(columns, 1);
    for (Matrices* array : {&x, &codes, &scales}) {
      array->batch_strides.push_back(array->row_stride);
      array->row_stride = std::exchange(array->column_stride, 0);
    }
  }
};

}  // namespace

std::vector<OnlyPlan> candidate_plans(const Fp8Problem& problem, const GpuProperties& /*gpu*/) {
  const Fp8Cells cells(problem);
  if (std::max({cells.count(), cells.block_rows, cells.row_runs * fp8_run}) < grid_limit &&
      cells.batch.size() <= max_rank - 2)
    return {{}};
  throw ValueError(
      "quantize_fp8: on a GPU, the blocks and the sides of each must number under 2^31, and the "
      "batch axes at most 14; split the call");
}

void outline(Fp8Problem& problem, Outline& outliner) {
  outliner.arrays(16, problem.x, problem.codes, problem.scales);
  outliner.sizes(problem.rows, problem.columns, problem.block_rows, problem.block_columns);
}

void enqueue(const Fp8Problem& problem, OnlyPlan /*plan*/, Queue& queue) {
  const Fp8Cells cells(problem);
  const Stack x(cells.x, cells.rows, cells.columns, cells.batch);
  const Stack codes(cells.codes, cells.rows, cells.columns, cells.batch);
  const Stack scales(cells.scales, cells.column_cells(), cells.row_cells(), cells.batch);
  const bool aligned = x.aligned_rows(16) && codes.aligned_rows(16) && cells.columns % fp8_run == 0;
  const int held = !aligned ? 1 : cells.block_rows * cells.row_runs <= 64 ? 2 : most_held;
  const bool is_wide = cells.row_runs > cells.block_rows;
  const auto threads_for = [](int64_t count, int each) {
    return static_cast<int64_t>(std::bit_ceil<std::uint64_t>(ceil_div<int64_t>(count, each)));
  };
  const int64_t all_across = threads_for(cells.row_runs, is_wide ? held : 1);
  const int64_t all = all_across * threads_for(cells.block_rows, is_wide ? 1 : held);
  const auto bits = [](int64_t threads) {
    return static_cast<uint32>(
        std::countr_zero<std::uint64_t>(std::min<int64_t>(threads, kernels::coding_threads)));
  };
  const kernels::Fp8Params params{.x = x.array,
                                  .codes = codes.array,
                                  .scales = scales.array,
                                  .batch = batch_axes(cells.batch, x, codes, scales, scales),
                                  .maxima = reinterpret_cast<float*>(
                                      queue.scratch(cells.has_two_passes ? 4 * cells.count() : 0)),
                                  .rows = cells.rows,
                                  .columns = cells.columns,
                                  .cell_rows = static_cast<int>(cells.block_rows),
                                  .cell_columns = static_cast<int>(cells.row_runs * fp8_run),
                                  .row_cells = divisor(cells.row_cells()),
                                  .column_cells = divisor(cells.column_cells()),
                                  .cells = static_cast<uint32>(cells.count()),
                                  .team_bits = bits(all),
                                  .across_bits = bits(all_across)};
  const auto launch = [&](const char* pass) {
    const auto describe = [&] {
      return KernelText({"QuantizeFp8", "kernels/quantized/quantize_fp8.cuh"})
          .type("Plain", x.dtype)
          .constant("pass", join("Fp8Pass::", pass))
          .constant("held", held)
          .constant("is_wide", is_wide)
          .constant("fits", all <= kernels::coding_threads)
          .constant("aligned", aligned);
    };
    const int resident = !aligned || held * size_of(x.dtype) > 8 ? 2
                         : held * size_of(x.dtype) > 4           ? 3
                                                                 : 5;
    queue.launch(describe, {kernels::coding_threads, 32, resident},
                 ceil_div<int64_t>(cells.count() << params.team_bits, kernels::coding_threads),
                 params);
  };
  if (cells.has_two_passes) launch("maxima");
  launch(cells.has_two_passes ? "after_maxima" : "only");
}

}  // namespace wootz::detail::cuda
