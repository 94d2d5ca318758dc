#pragma once

#include "wootz/kernels/conv/pack_params.h"
#include "wootz/ptx/grid.cuh"
#include "wootz/ptx/memory.cuh"

namespace wootz::kernels {

/// Copies images, and then filters, of 16-bit elements into cells. See FoldedImages.
template <class Config>
class FoldStem {
  static constexpr int channels = 8 / Config::cell_columns;

 public:
  using Params = FoldParams;
  static constexpr int threads = fold_threads;
  struct Shared {};

  WOOTZ_DEVICE static void run(const Params& params) {
    const bool is_input = blockIdx.x < params.input_blocks;
    const FoldedImages& images = is_input ? params.input : params.weight;
    // A warp reads runs along four rows, and writes runs down eight columns of cells.
    uint32 rest = (blockIdx.x - (is_input ? 0 : params.input_blocks)) * threads + threadIdx.x;
    const uint32 down = rest % 4;
    uint32 cell = rest / 4;
    rest = images.cells.divide(cell);
    const uint32 image = images.row_quads.divide(rest);
    const uint32 row = 4 * rest + down;
    ptx::wait_for_prior_grids();
    if (image >= images.count || row >= images.rows) return;

    const int y = images.first_row + static_cast<int>(row);
    const int x = images.first_column + static_cast<int>(cell) * Config::cell_columns;
    const uint16* from = static_cast<const uint16*>(images.from) + image * images.image_stride +
                         y * images.row_stride + x * images.column_stride;
    uint32 words[4] = {};
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const bool is_inside = static_cast<uint32>(y) < images.height &&
                             static_cast<uint32>(x + i / channels) < images.width &&
                             i % channels < params.channels;
      const int64 offset =
          i / channels * images.column_stride + i % channels * images.channel_stride;
      words[i / 2] |= ptx::load_half_or_zero(from + offset, is_inside) << i % 2 * 16;
    }
    const int64 at = (int64{image} * images.cells.value + cell) * images.rows + row;
    ptx::store_global(static_cast<uint4*>(images.to) + at,
                      {words[0], words[1], words[2], words[3]});
  }
};

}  // namespace wootz::kernels
