#pragma once

#include "wootz/kernels/loops/addends.cuh"
#include "wootz/kernels/loops/fusion.cuh"
#include "wootz/kernels/loops/staged_store.cuh"

namespace wootz::kernels {

/// The TileEpilogue of both main loops: an addend, a Fusion and a store.
template <class MMA, class Fused, class AddendType, class Store, bool MaySplit>
class Epilogue {
  using Accumulators = typename MMA::Accumulators;

 public:
  using Addend = AddendType;
  using Staging = typename Store::Staging;

  WOOTZ_DEVICE Epilogue(const EpilogueParams& params, const auto& scheduler, const MMA& mma,
                        Staging& staging)
      : output_(params.output), mma_(mma), store_(params, scheduler, staging) {}

  WOOTZ_DEVICE void start(const Tile& tile) {
    addend.start(output_, tile, mma_);
    if constexpr (Fused::has_user) origin_ = WarpOrigin::of(tile, mma_, tile.matrix);
  }

  /// Work that hides behind the products of a K step.
  WOOTZ_DEVICE void overlap(bool last_step) { store_.advance(last_step); }

  WOOTZ_DEVICE void add(Accumulators& accumulators) {
    constexpr int rows = Accumulators::rows / 8;
    constexpr int columns = Accumulators::columns / 8;
    constexpr int at_once = Fused::has_user ? 8 : Addend::pairs_at_once;
#pragma unroll
    for (int index = 0; index < rows * columns; ++index) {
      // The compiler moves no load past this, so that it cannot fill the registers with them.
      if ((Fused::has_c || Fused::has_user) && index > 0 && index % at_once == 0) __syncwarp();
      const int i = Addend::by_rows ? index / columns : index % rows;
      const int j = Addend::by_rows ? index % columns : index / rows;
      const tile::Pair<float> c = addend.read(i, j);
      tile::Pair<float>& pair = accumulators.pairs[i][j];
      pair = {add(pair.x, c.x, i, 8 * j), add(pair.y, c.y, i, 8 * j + 1)};
    }
  }

  WOOTZ_DEVICE void store(const Tile& tile, Accumulators& accumulators) {
    // A plan that splits K leaves all that is fused to the kernel that adds up the parts.
    if (MaySplit && Fused::is_plain && output_.parts.data != nullptr) {
      return store_part(accumulators, WarpOrigin::of(tile, mma_, tile.part));
    }
    store_.put(accumulators, WarpOrigin::of(tile, mma_, tile.batch.out),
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
  WOOTZ_DEVICE void store_part(const Accumulators& accumulators, const WarpOrigin& at) const {
    const StridedArray parts = output_.parts.contiguous();
    const int columns = valid_count(output_.columns, at.column, Accumulators::columns);
#pragma unroll
    for (int i = 0; i < Accumulators::rows / 8; ++i) {
      const int64 row = at.row + block_row<MMA>(i) + tile::lane_row();
      if (row >= output_.rows) break;
      float* to = parts.at<float>(at.batch, row, at.column + tile::lane_column());
#pragma unroll
      for (int j = 0; j < Accumulators::columns / 8; ++j) {
        ptx::store_global_if(8 * j < columns, to + 8 * j, accumulators.pairs[i][j].x,
                             accumulators.pairs[i][j].y);
      }
    }
  }

  const OutputParams& output_;
  MMA mma_;
  Store store_;
  WarpOrigin origin_;
};

}  // namespace wootz::kernels
