#pragma once

#include "wootz/kernels/conv/patch_loader.cuh"
#include "wootz/kernels/loops/parts.cuh"
#include "wootz/tile/mma_tile.cuh"

namespace wootz::kernels {

/// The K step that unfolds a patch on the way to the registers: each lane names its own address.
/// Every `GroupColumns` of the tile are a group, with `GroupBytes` of each pixel.
template <class MMA, int PieceBytes, int GroupColumns, int GroupBytes>
class PatchStep : public StepDefaults {
  using T = typename MMA::Element;

 public:
  using Product = MMA;
  using Accumulators = typename MMA::Accumulators;

  WOOTZ_DEVICE PatchStep(const MMA& mma, const PatchTile& tile) {
    const Patch& patch = *tile.patch;
    const uint32 start = ptx::shared_address(&tile::dynamic_shared<char>()) + patch.start;
    zeros_ = start + patch.zeros;
#pragma unroll
    for (int i = 0; i < lane_rows; ++i) {
      windows_[i] = start + (by_blocks ? patch.window(mma.row() + 16 * i + ptx::lane_index() % 16)
                                       : patch.window(mma.row() + 8 * i + tile::lane_row()) +
                                             ptx::lane_index() % 2 * 4);
      ptx::pin_register(windows_[i]);
    }
    accumulators_.fill(0.0F);
  }

  template <class Pieces, class TileB>
  WOOTZ_DEVICE void multiply(const Pieces& a, const TileB& b, int /*step*/, int depth,
                             int /*columns*/) {
#pragma unroll
    for (int k = 0; k < TileB::depth; k += 16) {
      if (k > 0 && k >= depth) break;
      tile::MMATile<T, Accumulators::columns, 16> filters;
      filters.template load<tile::Side::b>(b, 0, k);
#pragma unroll
      for (int first = 0; first < Accumulators::columns; first += GroupColumns) {
        auto part = accumulators_.template part<Accumulators::rows, GroupColumns>(0, first);
        tile::mma(part, unfold(a, k, first / GroupColumns),
                  filters.template part<GroupColumns, 16>(first, 0));
        accumulators_.set_part(0, first, part);
      }
    }
  }

  WOOTZ_DEVICE Accumulators& finish() { return accumulators_; }

 private:
  /// Whether a piece is a row of an 8x8 block. If not, each lane loads its own pairs.
  static constexpr bool by_blocks = PieceBytes == 16;
  static constexpr int lane_rows = Accumulators::rows / (by_blocks ? 16 : 8);

  /// What lies past the filter or the box is read from the pixel of zeros.
  WOOTZ_DEVICE const char* at(int i, uint32 offset) const {
    return static_cast<const char*>(__cvta_shared_to_generic(min(windows_[i] + offset, zeros_)));
  }

  template <class Pieces>
  WOOTZ_DEVICE tile::MMATile<T, Accumulators::rows, 16> unfold(const Pieces& a, int k,
                                                               int group) const {
    const int lane = ptx::lane_index();
    tile::MMATile<T, Accumulators::rows, 16> rows;
    rows.for_each_block([&](int i, int j) {
      if constexpr (by_blocks) {
        if (i % 2 != 0 || j != 0) return;
        ptx::load_blocks<false>(rows.pairs[i][0].bits, rows.pairs[i + 1][0].bits,
                                rows.pairs[i][1].bits, rows.pairs[i + 1][1].bits,
                                at(i / 2, a.offsets[k / 8 + lane / 16]) + group * GroupBytes);
      } else {
        const uint32 offset = a.offsets[k / 4 + 2 * j + lane % 4 / 2];
        rows.pairs[i][j].bits = *reinterpret_cast<const uint32*>(at(i, offset));
      }
    });
    return rows;
  }

  // Addresses in shared memory.
  uint32 windows_[lane_rows];
  uint32 zeros_;
  Accumulators accumulators_;
};

}  // namespace wootz::kernels
