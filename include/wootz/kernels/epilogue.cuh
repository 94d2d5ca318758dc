#pragma once

#include "wootz/kernels/addends.cuh"
#include "wootz/kernels/fusion.cuh"
#include "wootz/kernels/staged_store.cuh"

namespace wootz::kernels {

/// Turns one warp's sums into stored values, on both GPU paths. For each tile a main loop calls
/// `start`, `overlap` in each K step if it has further tiles to do, `add` and `store`.
template <class MMA, class Fused, class AddendType, class Store, bool MaySplit>
class Epilogue {
  using Sums = typename MMA::Sums;

 public:
  using Addend = AddendType;
  using Staging = typename Store::Staging;

  WOOTZ_DEVICE Epilogue(const EpilogueParams& params, const MMA& mma, Staging& staging)
      : output_(params.output), mma_(mma), store_(params, staging) {}

  WOOTZ_DEVICE void start(const Tile& tile) {
    addend.start(output_, tile, mma_);
    if constexpr (Fused::has_user) origin_ = WarpOrigin::of(tile, mma_, tile.matrix);
  }

  /// Work that hides behind the products of a K step.
  WOOTZ_DEVICE void overlap(bool last_step) { store_.advance(last_step); }

  WOOTZ_DEVICE void add(Sums& sums) {
    constexpr int rows = Sums::rows / 8;
    constexpr int columns = Sums::columns / 8;
    constexpr int at_once = Fused::has_user ? 8 : Addend::pairs_at_once;
#pragma unroll
    for (int index = 0; index < rows * columns; ++index) {
      // The compiler moves no load past this, so that it cannot fill the registers with them.
      if ((Fused::has_c || Fused::has_user) && index > 0 && index % at_once == 0) __syncwarp();
      const int i = Addend::by_rows ? index / columns : index % rows;
      const int j = Addend::by_rows ? index % columns : index / rows;
      const tile::Pair<float> c = addend.read(i, j);
      tile::Pair<float>& pair = sums.pairs[i][j];
      pair = {add(pair.x, c.x, i, 8 * j), add(pair.y, c.y, i, 8 * j + 1)};
    }
  }

  WOOTZ_DEVICE void store(const Tile& tile, Sums& sums) {
    // A plan that splits K leaves all that is fused to the kernel that adds up the parts.
    if (MaySplit && Fused::is_plain && output_.parts.data != nullptr) {
      return store_part(sums, WarpOrigin::of(tile, mma_, tile.part));
    }
    store_.put(sums, WarpOrigin::of(tile, mma_, tile.batch.out),
               [](float value, int /*row*/, int /*column*/) { return Fused::finish(value); });
  }

  WOOTZ_DEVICE void close() { store_.close(); }

  Addend addend;

 private:
  WOOTZ_DEVICE float add(float sum, float c, int i, int column) const {
    if constexpr (!Fused::has_user) return Fused::add(sum, c, output_);
    // A sum past an edge takes the last place, so that the user's loads stay inside their arrays.
    const auto inside = [](int64 origin, int offset, int64 extent) {
      return min(origin, extent - 1) + min(offset, valid_count(extent - 1, origin, 1024));
    };
    return Fused::add(sum, c, output_, origin_.batch,
                      inside(origin_.row, block_row<MMA>(i) + tile::lane_row(), output_.rows),
                      inside(origin_.column, column + tile::lane_column(), output_.columns));
  }

  // Straight from registers: the four lanes of a row fill a 32-byte sector.
  WOOTZ_DEVICE void store_part(const Sums& sums, const WarpOrigin& at) const {
    const StridedArray parts = output_.parts.contiguous();
    const int columns = valid_count(output_.columns, at.column, Sums::columns);
#pragma unroll
    for (int i = 0; i < Sums::rows / 8; ++i) {
      const int64 row = at.row + block_row<MMA>(i) + tile::lane_row();
      if (row >= output_.rows) break;
      float* to = parts.at<float>(at.batch, row, at.column + tile::lane_column());
#pragma unroll
      for (int j = 0; j < Sums::columns / 8; ++j) {
        ptx::store_global_if(8 * j < columns, to + 8 * j, sums.pairs[i][j].x, sums.pairs[i][j].y);
      }
    }
  }

  const OutputParams& output_;
  MMA mma_;
  Store store_;
  WarpOrigin origin_;
};

}  // namespace wootz::kernels
