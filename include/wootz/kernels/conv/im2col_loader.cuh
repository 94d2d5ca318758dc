#pragma once

// The loaders of a convolution on Hopper. A K block is 128 bytes of channels at one tap.

#include "wootz/kernels/conv/params.h"
#include "wootz/kernels/loops/tma_loader.cuh"

namespace wootz::kernels {

/// Fills stages with rows of the unfolded image. TMA walks the pixels, and fills in the padding.
template <class OperandTile>
class Im2colLoader {
 public:
  using Params = MappedImage;
  using Stage = OperandTile;
  static constexpr int threads = 1;
  static constexpr bool issues_slowly = true;

  WOOTZ_DEVICE Im2colLoader(const Params& image, ClusterShape /*cluster*/) : image_(image) {}

  WOOTZ_DEVICE void start(const Tile& tile) {
    const Digits pixel = image_.pixels.split(static_cast<uint32>(tile.row));
    first_.channel = tile.matrix * image_.group_channels;
    first_.image = pixel.outer;
#pragma unroll
    for (int i = 0; i < 3; ++i) first_.at[i] = image_.origins[i] + pixel.at[i] * image_.strides[i];
  }

  WOOTZ_DEVICE void prefetch_map() const { ptx::prefetch_tensor_map(image_.map); }

  WOOTZ_DEVICE uint32 bytes(int /*k_block*/) const { return sizeof(Stage); }

  WOOTZ_DEVICE void load(Stage& stage, int k_block, ptx::Barrier& landed) const {
    const Digits k = image_.depth.split(k_block);
    ptx::PixelOrigin first = first_;
    first.channel += k.at[2] * Stage::depth;
    const auto shift = [&](int axis, uint32 tap) { return uint16(tap * image_.dilations[axis]); };
    ptx::load_pixels(&stage, image_.map, image_.axes, first,
                     {shift(0, k.outer), shift(1, k.at[0]), shift(2, k.at[1])}, landed);
  }

 private:
  const Params& image_;
  ptx::PixelOrigin first_;
};

/// Reads filters whose taps lie in any order, as those of a transposed convolution's phase do.
template <class OperandTile>
class TapLoader : public TmaLoader<OperandTile, tile::Side::b> {
  using Base = TmaLoader<OperandTile, tile::Side::b>;

 public:
  using Params = MappedFilters;

  WOOTZ_DEVICE TapLoader(const Params& filters, ClusterShape cluster)
      : Base(filters.operand, cluster), filters_(filters) {}

  WOOTZ_DEVICE void load(OperandTile& stage, int k_block, ptx::Barrier& landed) const {
    const Digits k = filters_.depth.split(k_block);
    const auto& [outer, middle, inner] = filters_.tap_strides;
    Base::load(stage,
               filters_.first_tap + k.outer * outer + k.at[0] * middle + k.at[1] * inner + k.at[2],
               landed);
  }

 private:
  const Params& filters_;
};

}  // namespace wootz::kernels
