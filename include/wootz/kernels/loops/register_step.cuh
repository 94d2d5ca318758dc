#pragma once

#include "wootz/kernels/loops/parts.cuh"
#include "wootz/kernels/loops/register_mma.cuh"

namespace wootz::kernels {

/// Reads TF32 of either order, of which wgmma itself reads only one.
struct FloatReader {
  template <class MMA>
  WOOTZ_DEVICE FloatReader(const MMA& mma, const Tile& /*tile*/) : column(mma.column()) {}

  WOOTZ_DEVICE void next_stage() {}

  template <class TileB>
  WOOTZ_DEVICE void fetch(const TileB& /*b*/, int /*k*/) {}

  template <class Slice, class TileB>
  WOOTZ_DEVICE void make(Slice& slice, const TileB& b, int k) const {
    slice.for_each_block([&](int i, int j) {
      const auto at = [&](int offset) {
        return b.at(column + tile::lane_row(), ptx::lane_index() % 4, 8 * i, k + 8 * j + offset);
      };
      slice.pairs[i][j] = {at(0), at(4)};
    });
  }

  template <class Accumulators>
  WOOTZ_DEVICE void finish(Accumulators& /*accumulators*/) const {}

  int column;
};

/// The K step for a B that passes through registers. A `Reader` makes its slices of a stage, and
/// may fetch what it needs for one while the slice before is multiplied.
template <class MMA, class Reader>
class RegisterStep : public StepDefaults {
 public:
  using Product = MMA;
  using Accumulators = typename MMA::Accumulators;

  template <class SchedulerTile>
  WOOTZ_DEVICE RegisterStep(const MMA& mma, const SchedulerTile& tile)
      : mma_(mma), reader_(mma, tile) {
    mma_.reserve(sums_);
  }

  WOOTZ_DEVICE void prepare() { reader_.next_stage(); }

  template <class TileA, class TileB>
  WOOTZ_DEVICE void multiply(const TileA& a, const TileB& b, int /*step*/, int /*depth*/,
                             int /*columns*/) {
    reader_.fetch(b, 0);
#pragma unroll
    for (int k = 0; k < TileA::depth; k += MMA::slice_depth) {
      typename MMA::template Slice<MMA::slice_depth> slice;
      reader_.make(slice, b, k);
      if (k + MMA::slice_depth < TileA::depth) reader_.fetch(b, k + MMA::slice_depth);
      mma_.multiply(sums_, a, k, slice);
    }
  }

  WOOTZ_DEVICE Accumulators& finish() {
    mma_.finish(sums_, accumulators_);
    reader_.finish(accumulators_);
    return accumulators_;
  }

 private:
  MMA mma_;
  Reader reader_;
  typename MMA::Sums sums_;
  Accumulators accumulators_;
};

}  // namespace wootz::kernels
