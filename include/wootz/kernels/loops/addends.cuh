#pragma once

// The ways in which C reaches a warp. `start` comes before the tile's products, and `read(i, j)`
// after them, for the pair of C that faces `accumulators.pairs[i][j]`. Past an edge it may give
// anything.

#include "wootz/kernels/loops/params.h"
#include "wootz/kernels/loops/warp_origin.cuh"
#include "wootz/ptx/tma.cuh"
#include "wootz/tile/shared_tile.cuh"

namespace wootz::kernels {

struct AddendDefaults {
  /// How many stages of Hopper's ring it takes after a tile's last K step.
  static constexpr int stages = 0;
  /// The order of the reads. By columns, few values of a bias are live at once.
  static constexpr bool by_rows = false;
  static constexpr int pairs_at_once = 32;

  WOOTZ_DEVICE void landed(int /*part*/, const void* /*stage*/) {}
};

struct NoAddend : AddendDefaults {
  template <class MMA>
  WOOTZ_DEVICE void start(const OutputParams& /*output*/, const Tile& /*tile*/,
                          const MMA& /*mma*/) {}

  WOOTZ_DEVICE tile::Pair<float> read(int /*i*/, int /*j*/) const { return {}; }
};

/// One row for all rows. The lanes each fetch a few columns while the products run.
template <class MMA, class C>
class BiasAddend : public AddendDefaults {
  static constexpr int lane_pairs = ceil_div(MMA::Accumulators::columns, 64);

 public:
  WOOTZ_DEVICE void start(const OutputParams& output, const Tile& tile, const MMA& mma) {
    const WarpOrigin at = WarpOrigin::of(tile, mma, tile.batch.c);
#pragma unroll
    for (int index = 0; index < 2 * lane_pairs; ++index) {
      const int64 column = at.column + index / 2 * 64 + 2 * ptx::lane_index() + index % 2;
      values_[index] = *output.c.at<C>(at.batch, 0, min(column, output.columns - 1));
    }
  }

  WOOTZ_DEVICE tile::Pair<float> read(int i, int j) {
    if (i > 0) return row_[j];
    const int lane = j % 8 * 4 + ptx::lane_index() % 4;
    const C first = values_[j / 8 * 2];
    const C second = values_[j / 8 * 2 + 1];
    if constexpr (sizeof(C) == 2) {
      const tile::Pair<C> pair{__shfl_sync(~0U, first.bits | uint32{second.bits} << 16, lane)};
      return row_[j] = {pair.first(), pair.second()};
    } else {
      return row_[j] = {__shfl_sync(~0U, first, lane), __shfl_sync(~0U, second, lane)};
    }
  }

 private:
  C values_[2 * lane_pairs];
  tile::Pair<float> row_[MMA::Accumulators::columns / 8];
};

/// Any strides, read when the accumulators are done. With `Pairs`, rows are contiguous and aligned
/// to pairs. With `Listed`, they are where the RowLists say.
template <class MMA, class C, bool Pairs, bool Listed = false>
class GlobalAddend : public AddendDefaults {
 public:
  static constexpr bool by_rows = true;
  static constexpr int pairs_at_once = !Pairs ? 8 : sizeof(C) == 2 ? 32 : 16;

  WOOTZ_DEVICE void start(const OutputParams& output, const Tile& tile, const MMA& mma) {
    output_ = &output;
    at_ = WarpOrigin::of(tile, mma, tile.batch.c);
  }

  WOOTZ_DEVICE tile::Pair<float> read(int i, int j) {
    const int64 stride = Pairs ? 1 : output_->c.column_stride;
    if (j == 0) start_row(at_.row + block_row<MMA>(i) + tile::lane_row());
    const C* from = reinterpret_cast<const C*>(next_);
    next_ += 8 * stride * sizeof(C);
    if constexpr (Pairs) {
      const auto pair =
          valid_ > 8 * j ? *reinterpret_cast<const tile::Pair<C>*>(from) : tile::Pair<C>{};
      return {pair.first(), pair.second()};
    } else {
      ptx::pin_register(next_);  // Or the offsets of all columns would be kept in registers.
      return {ptx::to_float(valid_ > 8 * j ? from[0] : C{}),
              ptx::to_float(valid_ > 8 * j + 1 ? from[stride] : C{})};
    }
  }

 private:
  WOOTZ_DEVICE void start_row(int64 row) {
    const StridedArray& c = output_->c;

    const int64 offset =
        Listed ? output_->lists.c[row] : at_.batch * c.batch_stride + row * c.row_stride;
    const int columns = valid_count(output_->columns, at_.column, MMA::Accumulators::columns);
    valid_ = (Listed ? offset != no_row : row < output_->rows) ? columns - tile::lane_column() : 0;
    next_ = reinterpret_cast<const char*>(c.at<C>(0, 0, at_.column + tile::lane_column()) + offset);
  }

  const OutputParams* output_;
  WarpOrigin at_;
  const char* next_;
  int valid_;
};

/// On Hopper, C follows a tile's operands through the ring, so its loads hide behind the products.
template <class MMA, class C, class TileA, class TileB>
class RingAddend : public AddendDefaults {
  using Panel = tile::SharedTile<C, TileA::extent, 128 / sizeof(C)>;
  static constexpr int panels = TileB::extent / Panel::columns;
  static constexpr int stage_panels = (sizeof(TileA) + sizeof(TileB)) / sizeof(Panel);

  WOOTZ_DEVICE static int panels_in(int part) {
    return min(stage_panels, panels - part * stage_panels);
  }

 public:
  static constexpr int stages = ceil_div(panels, stage_panels);

  // For the producer.

  WOOTZ_DEVICE static uint32 bytes(int part) { return panels_in(part) * sizeof(Panel); }

  WOOTZ_DEVICE static void load(const EpilogueParams& params, const Tile& tile, int part,
                                void* stage, ptx::Barrier& landed) {
#pragma unroll 1
    for (int panel = 0; panel < panels_in(part); ++panel) {
      const int64 column = tile.column + (part * stage_panels + panel) * Panel::columns;
      ptx::load_box(static_cast<Panel*>(stage) + panel, params.c_map,
                    {int(column), int(tile.row), int(tile.batch.c)}, landed);
    }
  }

  // For the consumers.

  WOOTZ_DEVICE void start(const OutputParams& /*output*/, const Tile& /*tile*/, const MMA& mma) {
    row_ = mma.row() + tile::lane_row();
  }

  WOOTZ_DEVICE void landed(int part, const void* stage) {
    stages_[part] = static_cast<const Panel*>(stage);
    ptx::pin_register(row_);  // Or its offsets would take registers all through the K loop.
  }

  WOOTZ_DEVICE tile::Pair<float> read(int i, int j) const {
    const int panel = 8 * j / Panel::columns;
    const C& first = stages_[panel / stage_panels][panel % stage_panels](
        row_, tile::lane_column(), block_row<MMA>(i), 8 * j % Panel::columns);
    const auto pair = reinterpret_cast<const tile::Pair<C>&>(first);
    return {pair.first(), pair.second()};
  }

 private:
  const Panel* stages_[stages];
  int row_;
};

}  // namespace wootz::kernels
