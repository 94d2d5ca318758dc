#pragma once

#include "wootz/kernels/loops/parts.cuh"
#include "wootz/tile/mma_tile.cuh"

namespace wootz::kernels {

/// The K step of an ordinary 16-bit product, for a BlockMMA with registers to spare. It multiplies
/// one slice of 16 behind its loads, so the tensor cores have work at once after each barrier.
template <class MMA>
class LaggingStep : public StepDefaults {
 public:
  using Product = MMA;
  using Accumulators = typename MMA::Accumulators;

  WOOTZ_DEVICE LaggingStep(const MMA& mma, const Tile& /*tile*/) : mma_(mma) {}

  /// Starts the copies behind the slice that the last step left.
  template <class CopyA, class CopyB>
  WOOTZ_DEVICE void multiply_around(const typename MMA::A& a, const typename MMA::B& b,
                                    CopyA copy_a, CopyB copy_b) {
#pragma unroll
    for (int k = 0; k < MMA::A::depth; k += 16) {
      Slices next;
      next.a.template load<tile::Side::a>(a, mma_.row(), k);
      next.b.template load<tile::Side::b>(b, mma_.column(), k);
      tile::mma(accumulators_, waiting_.a, waiting_.b);
      if (k == 0) {
        copy_a();
        copy_b();
      }
      waiting_ = next;
    }
  }

  WOOTZ_DEVICE void multiply(const typename MMA::A& a, const typename MMA::B& b, int /*step*/,
                             int /*depth*/, int /*columns*/) {
    multiply_around(
        a, b, [] {}, [] {});
  }

  WOOTZ_DEVICE Accumulators& finish() {
    tile::mma(accumulators_, waiting_.a, waiting_.b);
    return accumulators_;
  }

 private:
  struct Slices {
    tile::MMATile<typename MMA::Element, Accumulators::rows, 16> a;
    tile::MMATile<typename MMA::Element, Accumulators::columns, 16> b;
  };

  MMA mma_;
  Slices waiting_ = {};
  Accumulators accumulators_ = {};
};

}  // namespace wootz::kernels
