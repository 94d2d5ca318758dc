#pragma once

#include "wootz/kernels/masked/mask_values.cuh"
#include "wootz/ptx/grid.cuh"

namespace wootz::kernels {

/// Makes the tables of a MaskedScheduler, with a thread for each cell.
template <class Config>
class ScanMasks {
 public:
  using Params = ScanParams;
  static constexpr int threads = scan_threads;
  struct Shared {};

  WOOTZ_DEVICE static void run(const Params& params) {
    const MaskScan* scan = params.scans;
    uint32 block = blockIdx.x;
    for (; block >= scan->blocks; ++scan) block -= scan->blocks;
    const CellTable& table = scan->table;
    const uint32 index = block * threads + threadIdx.x;
    const int entry_bits = scan->row_bits + scan->column_bits;
    const uint32 entry = index >> entry_bits;
    const uint32 cell = index - (entry << entry_bits);
    const uint32 strip = entry / table.across;
    const uint32 matrix = strip / table.down;
    const uint32 cell_column = cell >> scan->row_bits;
    const uint32 cell_row = cell - (cell_column << scan->row_bits);
    const int64 row = ((strip % table.down << scan->row_bits) + cell_row) >> scan->row_shift;
    const int64 column =
        ((entry % table.across << scan->column_bits) + cell_column) >> scan->column_shift;
    const int64 batch = scan->batch.offset(matrix);

    ptx::wait_for_prior_grids();
    if (blockIdx.x == 0 && threadIdx.x == 0) *params.claimed_tiles = 0;
    const MaskArray& mask = scan->mask;
    const bool inside = index < scan->cells && row < mask.rows && column < mask.columns;
    const float factor = inside ? factor_of(mask, read_bits(mask, batch, row, column)) : 0.0F;
    const uint32 kept = __ballot_sync(~0U, factor != 0.0F);
    if (index >= scan->cells) return;
    if (table.factors != nullptr) table.factors[index] = factor;
    if (cell == 0) table.bits[entry] = kept >> ptx::lane_index() & ~0U >> (32 - (1 << entry_bits));
  }
};

}  // namespace wootz::kernels
