#pragma once

#include "wootz/kernels/conv/params.h"
#include "wootz/ptx/grid.cuh"
#include "wootz/tile/shared_tile.cuh"

namespace wootz::kernels {

/// A K block of the unfolded patch: how many bytes after a window's corner each piece lies.
template <int Count>
struct PatchPieces {
  static constexpr int count = Count;
  uint32 offsets[count];
};

/// Copies the samples that a box of output pixels sees into shared memory, once and with their
/// padding. A stage then only tells a PatchStep where to look.
///
/// A piece has 8 `Channels`, or a whole pixel of up to four, padded to four. If it `Gathers`, they
/// have any strides, and neighbouring threads take neighbouring pixels. Else they are an aligned
/// run.
template <class TileA, int Threads, int Channels, bool Gathers>
class PatchLoader {
  static constexpr int piece_bytes = Channels <= 4 ? 8 : 16;
  using T = typename TileA::Element;

 public:
  using Params = PatchOperand;
  using Stage = PatchPieces<TileA::depth * sizeof(T) / piece_bytes>;
  struct Overhang {};

  WOOTZ_DEVICE PatchLoader(const Params& image, const PatchTile& tile)
      : image_(image), tile_(tile) {}

  WOOTZ_DEVICE void load(Stage& stage, Overhang& /*overhang*/, int k_block) const {
    if (threadIdx.x < Stage::count) {
      stage.offsets[threadIdx.x] = offset_of(k_block * Stage::count + threadIdx.x);
    }
    if (k_block == 0) copy_patch();
  }

  WOOTZ_DEVICE void landed(Stage& /*stage*/, const Overhang& /*overhang*/) const {}

 private:
  /// What a thread copies: the same piece of some rows of the patch.
  struct Column {
    const T* from;  ///< In the patch's first row, which may lie in the padding.
    uint32 images;  ///< That have it, from the box's first on.
    uint32 plane;
    uint32 row;
  };

  struct Sample {
    int offset;  ///< From the column's first.
    bool exists;
  };

  WOOTZ_DEVICE uint32 offset_of(uint32 piece) const {
    const Digits k = image_.depth.split(piece);
    if (k.outer >= image_.planes) return tile_.patch->zeros;
    const auto& [outer, middle, inner] = image_.tap_bytes;
    return k.outer * outer + k.at[0] * middle + k.at[1] * inner + k.at[2] * piece_bytes;
  }

  WOOTZ_DEVICE Column find_column(uint32 pixel, uint32 piece) const {
    const PixelBoxes& boxes = tile_.patch->boxes;
    const Digits corner = boxes.corner(tile_.row / TileA::extent);
    auto filter = static_cast<uint32>(tile_.column);
    const int channel =
        (tile_.matrix + image_.group_columns.divide(filter)) * image_.group_channels + 8 * piece;
    const T* from = static_cast<const T*>(image_.data) + int64{channel} * image_.channel_stride +
                    int64{int(corner.outer)} * image_.image_stride;
    uint32 at[3];
#pragma unroll
    for (int i = 0; i < 3; ++i) {
      const PatchAxis& axis = image_.axes[i];
      at[i] = axis.origin + corner.at[i] * axis.stride + (i == 2 ? pixel : 0);
      from += int64{int(at[i])} * axis.sample_stride;
    }
    ptx::pin_register(from);
    const bool exists = at[2] < image_.axes[2].samples && channel < image_.channels;
    return {from, exists ? min(boxes.images, boxes.batch - corner.outer) : 0, at[0], at[1]};
  }

  WOOTZ_DEVICE Sample locate(const Column& column, uint32 row) const {
    const auto& [planes, rows, pixels] = image_.axes;
    uint32 plane = image_.extents.of[1].divide(row);
    const uint32 image = image_.extents.of[0].divide(plane);
    return {static_cast<int>(image * image_.image_stride + plane * planes.sample_stride +
                             row * rows.sample_stride),
            bool((image < column.images) & (column.plane + plane < planes.samples) &
                 (column.row + row < rows.samples))};
  }

  WOOTZ_DEVICE void copy_patch() const {
    const Patch& patch = *tile_.patch;
    char* to = &tile::dynamic_shared<char>() + patch.start;
    if (threadIdx.x < patch.pixel_bytes / 4)
      reinterpret_cast<uint32*>(to + patch.zeros)[threadIdx.x] = 0;
    const FastDivisor& row_pieces = image_.extents.of[2];
    // A row that is longer than the block is wide takes several turns.
#pragma unroll 1
    for (uint32 index = threadIdx.x; index < image_.pass_rows * row_pieces.value;
         index += Threads) {
      uint32 piece = index;
      const uint32 row = row_pieces.divide(piece);
      uint32 pixel = piece;
      if constexpr (piece_bytes == 8) {
        piece = 0;
      } else if constexpr (Gathers) {
        piece = image_.faster.divide(pixel);
      } else {
        pixel = image_.faster.divide(piece);
      }
      copy_column(to + (pixel * patch.pixel_bytes + piece * piece_bytes), find_column(pixel, piece),
                  row);
    }
  }

  WOOTZ_DEVICE void copy_column(char* to, const Column& column, uint32 first) const {
    const uint32 row_bytes = tile_.patch->row_bytes;
    constexpr int batch = piece_bytes == 8 ? 7 : 2;  // Their loads are in flight together.
#pragma unroll 1
    for (; first < image_.rows; first += batch * image_.pass_rows) {
      uint32 values[batch][piece_bytes / 2];
#pragma unroll
      for (int i = 0; i < batch; ++i) {
        const uint32 row = first + i * image_.pass_rows;
        const Sample sample = locate(column, row);
        if constexpr (Gathers) {
#pragma unroll
          for (int j = 0; j < piece_bytes / 2; ++j) {
            values[i][j] =
                j < Channels
                    ? ptx::load_half_or_zero(
                          column.from + (sample.offset + j * image_.channel_stride), sample.exists)
                    : 0;
          }
        } else if (row < image_.rows) {
          ptx::copy_async_or_zero<16>(to + row * row_bytes, column.from + sample.offset,
                                      sample.exists);
        }
      }
#pragma unroll
      for (int i = 0; i < batch; ++i) {
        const uint32 row = first + i * image_.pass_rows;
        if (!Gathers || row >= image_.rows) continue;
        const auto word = [&](int j) { return values[i][2 * j] + (values[i][2 * j + 1] << 16); };
        if constexpr (piece_bytes == 8) {
          *reinterpret_cast<uint2*>(to + row * row_bytes) = {word(0), word(1)};
        } else {
          ptx::store_shared(to + row * row_bytes, {word(0), word(1), word(2), word(3)});
        }
      }
    }
  }

  const Params& image_;
  const PatchTile& tile_;
};

}  // namespace wootz::kernels
