#pragma once

// What the host passes to the kernels of block-masked products.

#include "wootz/formats.h"
#include "wootz/kernels/loops/flat_layout.h"
#include "wootz/kernels/loops/params.h"

namespace wootz::kernels {

/// A mask as the user gave it. Its rows run along N, or along M if it is A's. Data may be null.
struct MaskArray {
  StridedArray array;
  int bytes;
  detail::Encoding encoding;
  int64 rows;
  int64 columns;
};

/// A mask, with an entry for each part that a tile meets: one for each K step of an operand, and
/// one of the result. An entry is a small grid of cells, none larger than a block, counted down its
/// columns. Entries are in row-major order, one matrix after another.
struct CellTable {
  uint32* bits;    ///< A word for each entry, with a bit for each kept cell. Null without a mask.
  float* factors;  ///< One for each cell, or null if nothing reads them.
  uint32 down;
  uint32 across;
};

struct MaskScan {
  MaskArray mask;
  FlatLayout batch;
  CellTable table;
  uint32 cells;      ///< Of the whole table.
  uint32 blocks;     ///< Of the grid, that work on it.
  int row_bits;      ///< An entry has 2^row_bits rows of cells,
  int column_bits;   ///< and so many columns.
  int row_shift;     ///< A block has 2^row_shift rows of cells,
  int column_shift;  ///< and so many columns.
};

struct ScanParams {
  MaskScan scans[3];
  uint32* claimed_tiles;
};

/// The data of a MaskedScheduler.
struct MaskedSchedule : DenseScheduler {
  CellTable a, b, out;
  BatchAxes table_batch;
};

struct MaskedGemvParams {
  StridedOperand a, b;
  OutputParams output;
  DenseScheduler scheduler;
  MaskArray a_mask, b_mask, out_mask;
  BatchAxes mask_batch;
  int block_bits;
};

inline constexpr int scan_threads = 256;
inline constexpr int most_gemv_steps = 512;  ///< Of one block.
inline constexpr int gemv_list_bytes = 3072;

}  // namespace wootz::kernels
