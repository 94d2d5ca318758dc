#pragma once

// The loaders of B for a weight's gradient. K runs over the output pixels, and N over the filter's
// taps and, within each, the channels. So a stage has the same rows as in the forward pass.

#include "wootz/kernels/conv/im2col_loader.cuh"
#include "wootz/ptx/grid.cuh"

namespace wootz::kernels {

/// On Hopper, each panel of a stage is 128 bytes of channels at one tap.
template <class OperandTile>
class TmaWindowLoader {
 public:
  using Params = MappedImage;
  using Stage = OperandTile;
  static constexpr int threads = 1;
  static constexpr bool issues_slowly = true;
  static_assert(!Stage::k_major);

  WOOTZ_DEVICE TmaWindowLoader(const Params& image, ClusterShape /*cluster*/) : image_(image) {}

  WOOTZ_DEVICE void start(const Tile& tile) {
    group_ = tile.matrix;
    first_panel_ = static_cast<int>(tile.column) / Stage::panel_columns;
    panels_ = min(image_.blocks - first_panel_, Stage::panels);
  }

  WOOTZ_DEVICE void prefetch_map() const { ptx::prefetch_tensor_map(image_.map); }

  WOOTZ_DEVICE uint32 bytes(int /*k_block*/) const { return panels_ * sizeof(Stage::panel[0]); }

  WOOTZ_DEVICE void load(Stage& stage, int k_block, ptx::Barrier& landed) const {
    const ptx::PixelOrigin first = first_window(image_, group_, k_block * Stage::depth);
#pragma unroll 1
    for (int panel = 0; panel < panels_; ++panel) {
      load_tap<Stage::panel_columns>(stage.panel[panel], image_, first, first_panel_ + panel,
                                     landed);
    }
  }

 private:
  const Params& image_;
  uint32 group_;
  int first_panel_;
  int panels_;
};

/// In the portable loop, a thread copies the same piece of `PieceBytes` from several windows. In
/// each step, a lane works out one of those that its warp copies.
/// Unless it is `Wide`, positions along an axis fit in 30 bits.
template <class OperandTile, int Threads, int PieceBytes, bool Wide>
class WindowLoader {
  using Position = Choose<Wide, int64, int>;
  using Distance = Choose<Wide, uint64, uint32>;
  static constexpr int piece = PieceBytes / sizeof(typename OperandTile::Element);
  static constexpr int row_threads = OperandTile::extent / piece;
  static constexpr int warp_rows = 32 / row_threads;
  static constexpr int pass_rows = Threads / row_threads;
  static constexpr int passes = OperandTile::depth / pass_rows;
  static_assert(!OperandTile::k_major && warp_rows > 0 && passes > 0 && passes * warp_rows <= 32);

 public:
  using Params = ImageOperand;
  using Stage = OperandTile;
  struct Overhang {};

  WOOTZ_DEVICE WindowLoader(const Params& image, const Tile& tile) : image_(image) {
    const Digits n =
        image.depth.split(static_cast<uint32>(tile.column) / piece + threadIdx.x % row_threads);
    const uint32 taps[] = {n.outer, n.at[0], n.at[1]};
    pieces_ = static_cast<const Piece*>(image.data) + tile.matrix * image.group_stride + n.at[2];
#pragma unroll
    for (int i = 0; i < 3; ++i) {
      const WindowAxis& axis = image.windows.axes[i];
      shifts_[i] = taps[i] * static_cast<Distance>(axis.dilation);
      pieces_ += static_cast<int64>(shifts_[i]) * axis.sample_stride;
    }
    is_in_filter_ = taps[0] < image.windows.axes[0].taps;
  }

  // Zeros fill every stage.
  WOOTZ_DEVICE int extent() const { return Stage::extent; }
  WOOTZ_DEVICE int depth_of(int /*k_block*/) const { return Stage::depth; }
  WOOTZ_DEVICE int whole_blocks() const { return 0x7fffffff; }

  WOOTZ_DEVICE void load_whole(Stage& stage, int k_block) const {
    const auto& axes = image_.windows.axes;
    const int lane = ptx::lane_index();
    const uint32 row = k_block * Stage::depth + lane / warp_rows % passes * pass_rows +
                       threadIdx.x / 32 * warp_rows + lane % warp_rows;
    const Digits pixel = image_.windows.pixels.split(row);
    int64 offset = pixel.outer * image_.windows.image_stride;
    Position starts[3];
#pragma unroll
    for (int i = 0; i < 3; ++i) {
      starts[i] = static_cast<Position>(axes[i].origin) +
                  pixel.at[i] * static_cast<Position>(axes[i].stride);
      offset += starts[i] * axes[i].sample_stride;
    }
    if (row >= image_.pixels) starts[2] = Position{1} << (Wide ? 62 : 30);

#pragma unroll
    for (int pass = 0; pass < passes; ++pass) {
      const int owner = pass * warp_rows + lane / row_threads;
      bool is_inside = is_in_filter_;
#pragma unroll
      for (int i = 0; i < 3; ++i) {
        if (i == 0 && !axes[i].is_padded) continue;
        is_inside &= __shfl_sync(~0U, starts[i], owner) + shifts_[i] <
                     static_cast<Distance>(axes[i].samples);
      }
      ptx::copy_async_or_zero<PieceBytes>(
          &stage(threadIdx.x / row_threads, threadIdx.x % row_threads * piece, pass * pass_rows),
          pieces_ + __shfl_sync(~0U, offset, owner), is_inside);
    }
  }

  WOOTZ_DEVICE void load(Stage& stage, Overhang& /*overhang*/, int k_block) const {
    load_whole(stage, k_block);
  }

  WOOTZ_DEVICE void landed(Stage& /*stage*/, const Overhang& /*overhang*/) const {}

 private:
  struct Piece {
    char bytes[PieceBytes];
  };

  const Params& image_;
  const Piece* pieces_;
  Distance shifts_[3];
  bool is_in_filter_;
};

}  // namespace wootz::kernels
