#pragma once

#include "wootz/kernels/loops/params.h"
#include "wootz/tile/block_loader.cuh"
#include "wootz/tile/mma_tile.cuh"

namespace wootz::kernels {

/// What a StridedLoader can read. Each kind is more general, and slower, than the one before.
enum class Access {
  aligned,     ///< Contiguous runs that start at multiples of 16 bytes.
  contiguous,  ///< Contiguous runs at any address. Aligned ones lose only some shared memory.
  elements,    ///< Any strides, and any type.
};

/// Fills stages with one operand's tiles through a BlockLoader, for one output tile.
template <class OperandTile, tile::Side Of, int Threads, Access Reading,
          class Source = typename OperandTile::Element, ptx::Fetch Fetching = ptx::Fetch::lines>
class StridedLoader {
  using Loader = tile::BlockLoader<OperandTile, Threads, Source, Fetching>;
  static constexpr bool k_major = OperandTile::k_major;
  static constexpr bool realigns = Reading == Access::contiguous && sizeof(Source) < 4;

  struct NoOverhang {};

 public:
  using Params = StridedOperand;
  using Stage = OperandTile;
  using Overhang = Choose<realigns, typename Loader::Overhang, NoOverhang>;

  WOOTZ_DEVICE StridedLoader(const Params& operand, const Tile& tile)
      : operand_(operand),
        extent_(valid_count(operand.extent, start(tile), Stage::extent)),
        first_(source(operand.array, tile)),
        depth_(min(operand.depth, tile.k_end) - tile.k_begin),
        whole_blocks_(extent_ == Stage::extent && (Reading == Access::aligned || operand.aligned)
                          ? depth_ / Stage::depth
                          : 0) {
    ptx::pin_register(whole_blocks_);
  }

  WOOTZ_DEVICE int extent() const { return extent_; }

  WOOTZ_DEVICE int whole_blocks() const { return whole_blocks_; }

  WOOTZ_DEVICE void load_whole(Stage& stage, int k_block) const {
    Loader loader = first_;
    loader.next(k_block);
    loader.load_unchecked(stage);
  }

  WOOTZ_DEVICE int depth_of(int k_block) const {
    return valid_count(depth_, int64{k_block} * Stage::depth, Stage::depth);
  }

  WOOTZ_DEVICE void load(Stage& stage, Overhang& overhang, int k_block) const {
    if constexpr (Reading != Access::elements) {
      if (k_block < whole_blocks_) return load_whole(stage, k_block);
    }
    Loader loader = first_;
    loader.next(k_block);
    const int depth = depth_of(k_block);
    const int rows = k_major ? extent_ : depth;
    const int columns = k_major ? depth : extent_;
    if constexpr (Reading == Access::elements) {
      loader.load_elements(stage, rows, columns);
    } else if (Reading == Access::contiguous && operand_.words) {
      if constexpr (Reading == Access::contiguous) loader.load_words(stage, rows, columns);
    } else if constexpr (realigns) {
      loader.load_unaligned(stage, overhang, rows, columns);
    } else {
      loader.load_checked(stage, rows, columns);
    }
  }

  WOOTZ_DEVICE void landed(Stage& stage, const Overhang& overhang) const {
    if constexpr (realigns) {
      if (!operand_.aligned && !operand_.words) first_.realign(stage, overhang);
    }
  }

 private:
  WOOTZ_DEVICE static int64 start(const Tile& tile) {
    return Of == tile::Side::a ? tile.row : tile.column;
  }

  WOOTZ_DEVICE static tile::BlockSource<Source> source(const StridedArray& array,
                                                       const Tile& tile) {
    const int64 batch = Of == tile::Side::a ? tile.batch.a : tile.batch.b;
    return {.origin = array.at<Source>(batch, start(tile), tile.k_begin),
            .row_stride = k_major ? array.row_stride : array.column_stride,
            .step = Stage::depth * array.column_stride,
            .column_stride = k_major ? array.column_stride : array.row_stride};
  }

  const Params& operand_;
  int extent_;
  Loader first_;
  int64 depth_;
  int whole_blocks_;  ///< The K blocks that need no checks.
};

}  // namespace wootz::kernels
