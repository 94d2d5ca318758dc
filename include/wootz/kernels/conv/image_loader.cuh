#pragma once

#include "wootz/kernels/conv/params.h"
#include "wootz/ptx/grid.cuh"
#include "wootz/tile/shared_tile.cuh"

namespace wootz::kernels {

/// Fills the portable loop's stages with rows of the unfolded image, in aligned pieces of 16 bytes
/// or, for up to four channels, of 8. Each lane works out one of the rows that its warp copies.
///
/// With `Masks`, a thread then keeps two words for each of its rows: an offset, and a bit for each
/// tap of each padded axis that falls on the image. Without, filters and offsets have any size.
template <class OperandTile, int Threads, int PieceBytes, bool Masks>
class ImageLoader {
  static constexpr int row_threads = 128 / PieceBytes;
  static constexpr int warp_rows = 32 / row_threads;
  static constexpr int pass_rows = Threads / row_threads;
  static constexpr int passes = OperandTile::extent / pass_rows;
  static_assert(OperandTile::k_major && OperandTile::depth == 8 * OperandTile::vector);
  static_assert(passes * warp_rows <= 32);

 public:
  using Params = ImageOperand;
  using Stage = OperandTile;
  struct Overhang {};

  WOOTZ_DEVICE ImageLoader(const Params& image, const Tile& tile)
      : image_(image),
        pieces_(static_cast<const Piece*>(image.data) + tile.matrix * image.group_stride) {
    const int lane = ptx::lane_index();
    const int row =
        lane / warp_rows % passes * pass_rows + threadIdx.x / 32 * warp_rows + lane % warp_rows;
    // Rows past the last are never stored, so they may as well repeat it.
    const Digits pixel =
        image.windows.pixels.split(min(static_cast<uint32>(tile.row) + row, image.pixels - 1));
    offset_ = pixel.outer * image.windows.image_stride;
#pragma unroll
    for (int i = 0; i < 3; ++i) {
      const WindowAxis& axis = image.windows.axes[i];
      offset_ += axis.start(pixel.at[i]) * axis.sample_stride;
      inside_[i] = axis.inside(pixel.at[i]);
      if (Masks && axis.is_padded) {
        mask_ = mask_ << axis.taps | (((1U << inside_[i].end) - 1) & ~0U << inside_[i].begin);
      }
    }
    if constexpr (Masks) {
#pragma unroll
      for (int pass = 0; pass < passes; ++pass) {
        offsets_[pass] = of_row(static_cast<uint32>(offset_), pass);
        masks_[pass] = of_row(mask_, pass);
      }
    }
  }

  WOOTZ_DEVICE int whole_blocks() const { return 0x7fffffff; }

  WOOTZ_DEVICE void load_whole(Stage& stage, int k_block) const {
    const Digits k = image_.depth.split(k_block * row_threads + threadIdx.x % row_threads);
    const int taps[] = {int(k.outer), int(k.at[0]), int(k.at[1])};
    const bool is_in_filter = taps[0] < image_.windows.axes[0].taps;
    Choose<Masks, uint32, int64> offset = k.at[2];
    uint32 needed = 0;
#pragma unroll
    for (int i = 0; i < 3; ++i) {
      const WindowAxis& axis = image_.windows.axes[i];
      offset += taps[i] * static_cast<decltype(offset)>(axis.dilation * axis.sample_stride);
      if (Masks && axis.is_padded) needed = needed << axis.taps | 1U << taps[i];
    }
    if (!is_in_filter) needed = ~0U;  // No mask has the top bit.

#pragma unroll
    for (int pass = 0; pass < passes; ++pass) {
      if constexpr (Masks) {
        // Many rows leave no registers for their masks.
        const uint32 mask = passes > 8 ? of_row(mask_, pass) : masks_[pass];
        copy(stage, pass, pieces_ + (offsets_[pass] + offset), (needed & ~mask) == 0);
      } else {
        copy(stage, pass, pieces_ + (of_row(offset_, pass) + offset),
             is_inside(taps, pass) && is_in_filter);
      }
    }
  }

  WOOTZ_DEVICE void load(Stage& stage, Overhang& /*overhang*/, int k_block) const {
    load_whole(stage, k_block);
  }

  WOOTZ_DEVICE void landed(Stage& /*stage*/, const Overhang& /*overhang*/) const {}

 private:
  struct Piece {
    char bytes[PieceBytes];
  };

  template <class Value>
  WOOTZ_DEVICE static Value of_row(Value lane_value, int pass) {
    return __shfl_sync(~0U, lane_value, pass * warp_rows + ptx::lane_index() / row_threads);
  }

  WOOTZ_DEVICE bool is_inside(const int (&taps)[3], int pass) const {
    bool inside = true;
#pragma unroll
    for (int i = 0; i < 3; ++i) {
      if (!image_.windows.axes[i].is_padded) continue;
      const TapRange range{of_row(inside_[i].begin, pass), of_row(inside_[i].end, pass)};
      inside = inside && range.begin <= taps[i] && taps[i] < range.end;
    }
    return inside;
  }

  WOOTZ_DEVICE void copy(Stage& stage, int pass, const Piece* from, bool valid) const {
    const int column = threadIdx.x % row_threads * (Stage::depth / row_threads);
    ptx::copy_async_or_zero<PieceBytes>(&stage(threadIdx.x / row_threads, column, pass * pass_rows),
                                        from, valid);
  }

  const Params& image_;
  const Piece* pieces_;
  // Of this lane's row.
  int64 offset_;
  TapRange inside_[3];
  uint32 mask_ = 0;
  // Of this thread's rows.
  uint32 offsets_[passes];
  uint32 masks_[passes];
};

}  // namespace wootz::kernels
