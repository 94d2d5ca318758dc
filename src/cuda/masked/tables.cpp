#include "cuda/masked/tables.h"

#include <bit>

namespace wootz::detail::cuda {
namespace {

Stack mask_stack(const MaskedProblem& problem, const Matrices& mask, std::int64_t rows,
                 std::int64_t columns) {
  return {mask, ceil_div<std::int64_t>(rows, problem.block_size),
          ceil_div<std::int64_t>(columns, problem.block_size), problem.gemm.batch};
}

int bits_of(int power_of_two) { return std::countr_zero(static_cast<unsigned>(power_of_two)); }

}  // namespace

MaskStacks::MaskStacks(const MaskedProblem& problem)
    : masks{mask_stack(problem, problem.a_mask, problem.gemm.m, problem.gemm.k),
            mask_stack(problem, problem.b_mask.transposed(), problem.gemm.n, problem.gemm.k),
            mask_stack(problem, problem.out_mask.transposed(), problem.gemm.n, problem.gemm.m)} {}

kernels::MaskArray MaskStacks::array(int which) const {
  const Stack& mask = masks.at(which);
  // An absent mask reads as true.
  const DType dtype = mask.array.data == nullptr ? DType::boolean : mask.dtype;
  return {mask.array, static_cast<int>(size_of(dtype)), format_of(dtype).encoding, mask.rows,
          mask.columns};
}

MaskTables::MaskTables(const MaskedProblem& problem, const TileShape& tile, int depth, int cell) {
  const GemmProblem& gemm = problem.gemm;
  const MaskStacks given(problem);
  struct Axis {
    std::int64_t extent;
    int entry;
  };
  const Axis m{gemm.m, tile.rows};
  const Axis n{gemm.n, tile.columns};
  const Axis k{gemm.k, depth};
  const std::array<std::array<Axis, 2>, 3> axes{{{m, k}, {n, k}, {n, m}}};
  std::array<Stack, 3> packed = given.masks;
  for (int which = 0; which < 3; ++which) {
    const Stack& mask = given.masks[which];
    if (mask.array.data == nullptr) continue;
    packed[which].pack_batch(gemm.batch);
    const auto [down, across] = axes[which];
    const int cell_columns = std::min(cell, across.entry);
    const int entry_cells = down.entry / cell * (across.entry / cell_columns);
    const std::int64_t entries_down = ceil_div<std::int64_t>(down.extent, down.entry);
    const std::int64_t entries_across = ceil_div<std::int64_t>(across.extent, across.entry);
    const std::int64_t entries = mask.distinct * entries_down * entries_across;
    const std::int64_t cells = entries * entry_cells;
    const bool scales = which == 2 || has_factors(which == 0 ? problem.a_mask : problem.b_mask);
    fit_ = fit_ && cells < grid_limit;
    tables_[which] = {
        {.mask = given.array(which),
         .batch = flat_layout(mask.distinct_shape(gemm.batch), mask.steps),
         .table = {.bits = nullptr,
                   .factors = nullptr,
                   .down = static_cast<uint32>(entries_down),
                   .across = static_cast<uint32>(entries_across)},
         .cells = static_cast<uint32>(cells),
         .blocks = static_cast<uint32>(ceil_div<std::int64_t>(cells, kernels::scan_threads)),
         .row_bits = bits_of(down.entry / cell),
         .column_bits = bits_of(across.entry / cell_columns),
         .row_shift = bits_of(problem.block_size / cell),
         .column_shift = bits_of(problem.block_size / cell_columns)},
        words_,
        scales ? words_ + entries : 0};
    words_ += entries + (scales ? cells : 0);
  }
  batch_ = batch_axes(gemm.batch, packed[0], packed[1], packed[2], packed[2]);
}

kernels::ScanParams MaskTables::scan_params(std::byte* memory) const {
  auto* words = reinterpret_cast<uint32*>(memory);
  kernels::ScanParams params{{}, words};
  for (int which = 0; which < 3; ++which) {
    const auto& [scan, bits_at, factors_at] = tables_[which];
    params.scans[which] = scan;
    kernels::CellTable& table = params.scans[which].table;
    if (bits_at > 0) table.bits = words + bits_at;
    if (factors_at > 0) table.factors = reinterpret_cast<float*>(words + factors_at);
  }
  return params;
}

}  // namespace wootz::detail::cuda
