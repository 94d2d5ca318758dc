#pragma once

// The loaders of a convolution on Hopper. A K block is 128 bytes of channels at one tap.

#include "wootz/kernels/conv/params.h"
#include "wootz/kernels/loops/tma_loader.cuh"

namespace wootz::kernels {

WOOTZ_DEVICE ptx::PixelOrigin first_window(const MappedImage& image, uint32 group, uint32 row) {
  const Digits pixel = image.pixels.split(row);
  ptx::PixelOrigin first;
  first.channel = group * image.group_channels;
  first.image = pixel.outer;
#pragma unroll
  for (int i = 0; i < 3; ++i) first.at[i] = image.origins[i] + pixel.at[i] * image.strides[i];
  return first;
}

/// Starts loading a `block` of `Channels` from each of the windows from `first` on.
template <int Channels>
WOOTZ_DEVICE void load_tap(void* to, const MappedImage& image, ptx::PixelOrigin first, int block,
                           ptx::Barrier& landed) {
  const Digits k = image.depth.split(block);
  first.channel += k.at[2] * Channels;
  const auto shift = [&](int axis, uint32 tap) { return uint16(tap * image.dilations[axis]); };
  ptx::load_pixels(to, image.map, image.axes, first,
                   {shift(0, k.outer), shift(1, k.at[0]), shift(2, k.at[1])}, landed);
}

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
    first_ = first_window(image_, tile.matrix, static_cast<uint32>(tile.row));
  }

  WOOTZ_DEVICE void prefetch_map() const { ptx::prefetch_tensor_map(image_.map); }

  WOOTZ_DEVICE uint32 bytes(int /*k_block*/) const { return sizeof(Stage); }

  WOOTZ_DEVICE void load(Stage& stage, int k_block, ptx::Barrier& landed) const {
    load_tap<Stage::depth>(&stage, image_, first_, k_block, landed);
  }

 private:
  const Params& image_;
  ptx::PixelOrigin first_;
};

/// Reads filters whose taps lie in any order, as those of a flipped one do. Where filters are
/// adjacent, and channels are not, each tap is a matrix of the map, and phases are read in place
/// too.
template <class OperandTile>
class TapLoader : public TmaLoader<OperandTile, tile::Side::b> {
  using Base = TmaLoader<OperandTile, tile::Side::b>;

 public:
  using Params = MappedFilters;

  WOOTZ_DEVICE TapLoader(const Params& filters, ClusterShape cluster)
      : Base(filters.operand, cluster), filters_(filters) {}

  WOOTZ_DEVICE void start(const Tile& tile) {
    Base::start(tile);
    phase_tap_ = 0;
    if constexpr (!OperandTile::k_major) {
      const Digits phase = filters_.phases.split(tile.part);
#pragma unroll
      for (int i = 0; i < 3; ++i) phase_tap_ += phase.at[i] * filters_.phase_strides[i];
    }
  }

  WOOTZ_DEVICE void load(OperandTile& stage, int k_block, ptx::Barrier& landed) const {
    const Digits k = filters_.depth.split(k_block);
    const auto& [outer, middle, inner] = filters_.sample_strides;
    const int tap = filters_.first_tap + k.outer * outer + k.at[0] * middle + k.at[1] * inner;
    if constexpr (OperandTile::k_major) {
      Base::load(stage, tap + k.at[2], landed);
    } else {
      Base::load(stage, k.at[2], landed, 0, phase_tap_ + tap);
    }
  }

 private:
  const Params& filters_;
  int phase_tap_;
};

}  // namespace wootz::kernels
