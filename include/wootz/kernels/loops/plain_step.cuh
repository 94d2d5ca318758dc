#pragma once

#include "wootz/kernels/loops/parts.cuh"

namespace wootz::kernels {

/// The K step of an ordinary product, over a BlockMMA or a WarpgroupMMA.
template <class MMA>
class PlainStep : public StepDefaults {
 public:
  using Product = MMA;
  using Accumulators = typename MMA::Accumulators;

  WOOTZ_DEVICE PlainStep(const MMA& mma, const Tile& /*tile*/) : mma_(mma) {
    mma_.reserve(accumulators_);
  }

  template <class TileA, class TileB>
  WOOTZ_DEVICE void multiply(const TileA& a, const TileB& b, int step, int depth, int columns) {
    mma_.multiply(accumulators_, a, b, step > 0, depth, columns);
    mma_.template wait<1>(accumulators_);
  }

  /// For a step other than the first, and a BlockMMA. Starts the copies among the products.
  template <class TileA, class TileB, class CopyA, class CopyB>
  WOOTZ_DEVICE void multiply_around(const TileA& a, const TileB& b, CopyA copy_a, CopyB copy_b) {
    mma_.multiply_around(accumulators_, a, b, [=](int slice) {
      if (slice == 1) copy_a();
      if (slice == 2) copy_b();
    });
  }

  WOOTZ_DEVICE Accumulators& finish() {
    mma_.template wait<0>(accumulators_);
    return accumulators_;
  }

 private:
  MMA mma_;
  Accumulators accumulators_;
};

}  // namespace wootz::kernels
