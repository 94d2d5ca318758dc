#pragma once

#include "wootz/kernels/scheduler.h"

namespace wootz::kernels {

/// The K step of an ordinary product, over a BlockMMA or a WarpgroupMMA. A K step lives for one
/// tile and owns its sums.
template <class MMA>
class PlainStep {
 public:
  using Product = MMA;
  using Sums = typename MMA::Sums;

  /// Which K block of each operand a step multiplies.
  WOOTZ_DEVICE static int a_block(int step) { return step; }
  WOOTZ_DEVICE static int b_block(int step) { return step; }

  WOOTZ_DEVICE PlainStep(const MMA& mma, const Tile& /*tile*/) : mma_(mma) { mma_.reserve(sums_); }

  /// When this returns, the tiles of all earlier steps are no longer needed. `depth` and `columns`
  /// tell how much of the step is inside the operands.
  template <class TileA, class TileB>
  WOOTZ_DEVICE void multiply(const TileA& a, const TileB& b, int /*step*/, bool first,
                             int depth = TileB::depth, int columns = TileB::extent) {
    mma_.multiply(sums_, a, b, !first, depth, columns);
    mma_.template wait<1>(sums_);
  }

  /// For a step other than the first. See BlockMMA.
  template <class TileA, class TileB, class Work>
  WOOTZ_DEVICE void multiply_around(const TileA& a, const TileB& b, Work work) {
    mma_.multiply_around(sums_, a, b, work);
  }

  WOOTZ_DEVICE Sums& finish() {
    mma_.template wait<0>(sums_);
    return sums_;
  }

 private:
  MMA mma_;
  Sums sums_;
};

}  // namespace wootz::kernels
