#pragma once

// The loaders for the gradient of a filter of one tap, where each image is a matrix of its own, as
// with channels first. K runs over the images and, within each, whole blocks of pixels.

#include "wootz/kernels/conv/params.h"
#include "wootz/kernels/loops/strided_loader.cuh"
#include "wootz/kernels/loops/tma_loader.cuh"

namespace wootz::kernels {

template <class Loader>
class TmaPlaneLoader : public Loader {
 public:
  using Params = Planes<MappedOperand>;

  WOOTZ_DEVICE TmaPlaneLoader(const Params& planes, ClusterShape cluster)
      : Loader(planes.operand, cluster), planes_(planes) {}

  WOOTZ_DEVICE void load(typename Loader::Stage& stage, uint32 k_block,
                         ptx::Barrier& landed) const {
    const uint32 image = planes_.blocks.divide(k_block);
    Loader::load(stage, k_block, landed, 0, image);
  }

 private:
  const Params& planes_;
};

/// Rows consist of whole, aligned words, so nothing is left to do when they have landed.
template <class Loader>
class PlaneLoader {
 public:
  using Params = Planes<StridedOperand>;
  using Stage = typename Loader::Stage;
  using Overhang = typename Loader::Overhang;

  WOOTZ_DEVICE PlaneLoader(const Params& planes, const Tile& tile) : planes_(planes), tile_(tile) {}

  WOOTZ_DEVICE int extent() const { return of_image(0).extent(); }

  WOOTZ_DEVICE int depth_of(uint32 k_block) const {
    const Loader loader = of_image(planes_.blocks.divide(k_block));
    return loader.depth_of(k_block);
  }

  WOOTZ_DEVICE void load(Stage& stage, Overhang& overhang, uint32 k_block) const {
    const Loader loader = of_image(planes_.blocks.divide(k_block));
    loader.load(stage, overhang, k_block);
  }

  WOOTZ_DEVICE void landed(Stage& /*stage*/, const Overhang& /*overhang*/) const {}

 private:
  WOOTZ_DEVICE Loader of_image(uint32 image) const {
    Tile tile = tile_;
    tile.batch.a = tile.batch.b = image;
    return {planes_.operand, tile};
  }

  const Params& planes_;
  const Tile& tile_;
};

}  // namespace wootz::kernels
