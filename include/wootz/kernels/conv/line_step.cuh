#pragma once

// With few filters, TMA's pace of unfolding would bind. So here a row of the product is a position
// along a padded line of the image, and tap `t` of the last axis reads the row `t * dilation` later
// in the same stage. A step has all of those taps, and the rows at the end of each line are
// dropped.

#include "wootz/kernels/conv/im2col_loader.cuh"
#include "wootz/kernels/loops/parts.cuh"

namespace wootz::kernels {

template <class TileA>
using LineLoader = Im2colLoader<
    tile::OperandTile<typename TileA::Element, TileA::extent + line_reach, tile::Major::k>>;

template <class TileB, int Taps>
class LineTapLoader : public TapLoader<TileB> {
  using Base = TapLoader<TileB>;

 public:
  struct Stage {
    static constexpr int depth = TileB::depth;
    static constexpr int extent = TileB::extent;
    TileB taps[Taps];
  };

  WOOTZ_DEVICE LineTapLoader(const MappedFilters& filters, ClusterShape cluster)
      : Base(filters, cluster), blocks_(filters.depth.of[2]) {}

  WOOTZ_DEVICE uint32 bytes(int k_block) const { return Taps * Base::bytes(k_block); }

  WOOTZ_DEVICE void load(Stage& stage, uint32 k_block, ptx::Barrier& landed) const {
    const uint32 line = blocks_.divide(k_block);
#pragma unroll 1
    for (int tap = 0; tap < Taps; ++tap) {
      Base::load(stage.taps[tap], (line * Taps + tap) * blocks_.value + k_block, landed);
    }
  }

 private:
  const FastDivisor& blocks_;
};

/// Only the first `Depth` channels of a block can be other than zero.
template <class MMA, class TileA, int Taps, int Dilation, int Depth>
class LineStep : public StepDefaults {
 public:
  using Product = MMA;
  using Accumulators = typename MMA::Accumulators;
  static_assert((Taps - 1) * Dilation <= line_reach);

  WOOTZ_DEVICE LineStep(const MMA& mma, const Tile& /*tile*/) : mma_(mma) {
    mma_.reserve(accumulators_);
  }

  template <class Rows, class Filters>
  WOOTZ_DEVICE void multiply(const Rows& a, const Filters& b, int step, int /*depth*/,
                             int /*columns*/) {
#pragma unroll
    for (int tap = 0; tap < Taps; ++tap) {
      // The swizzle follows the address, so wgmma can start at any row.
      const auto& later = reinterpret_cast<const TileA&>(a.panel[0][tap * Dilation]);
      mma_.multiply(accumulators_, later, b.taps[tap], step > 0 || tap > 0, Depth);
    }
    mma_.template wait<Taps>(accumulators_);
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
