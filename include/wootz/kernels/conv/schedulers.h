#pragma once

#include "wootz/kernels/conv/placement.h"

namespace wootz::kernels {

/// Walks the groups fastest, since their channels share lines and pages of memory. It has no
/// clusters: TMA's pace of unfolding is the limit, which sharing the filters does not raise.
struct GroupScheduler : DenseScheduler {
  FastDivisor groups;
  FastDivisor group_tiles;

  WOOTZ_HOST_DEVICE constexpr Tile tile(uint32 index) const {
    const uint32 within = groups.divide(index);
    return DenseScheduler::tile(index * group_tiles.value + within);
  }
};

/// For rows that are the result's pixels, in order.
struct ImageScheduler : GroupScheduler {
  uint32 pixels;
  PixelLayout out;

  WOOTZ_HOST_DEVICE constexpr RowPixel pixel(uint32 row, int /*tile_rows*/) const {
    return {out.radices.split(row), row < pixels};
  }
};

/// For a LineStep, whose lines are longer than the result's.
struct LineScheduler : ImageScheduler {
  uint32 width;

  WOOTZ_HOST_DEVICE constexpr RowPixel pixel(uint32 row, int /*tile_rows*/) const {
    const Digits at = out.radices.split(row);
    return {at, row < pixels && at.at[2] < width};
  }
};

/// For a PlacingEpilogue.
template <class Scheduler>
struct Placing : Scheduler {
  Placement placement;
};

/// Leaves out the K steps of the samples that its phase meets with no tap.
struct PhaseTile : Tile {
  const Radices* window;  ///< Its samples on the last two axes, and the steps of each.
  uint32 first_step;
  uint32 rows;  ///< Of its taps.
  uint32 columns;

  WOOTZ_HOST_DEVICE constexpr int k_step(uint32 step) const {
    const uint32 tap = window->of[2].divide(step);
    const uint32 line = tap / columns;
    const uint32 plane = line / rows;
    const uint32 sample =
        (plane * window->of[0].value + line - plane * rows) * window->of[1].value + tap -
        line * columns;
    return static_cast<int>(first_step + sample * window->of[2].value + step);
  }
};

/// For separate phases. It walks them slowest, so that each block gets long tiles and short ones.
struct PhaseScheduler : Placing<ImageScheduler> {
  Radices window;
  uint32 samples[3];  ///< Of a window.

  WOOTZ_HOST_DEVICE constexpr PhaseTile tile(uint32 index) const {
    uint32 within = groups.divide(index);
    const uint32 phase = group_tiles.divide(within);
    Tile tile = DenseScheduler::tile((phase * groups.value + index) * group_tiles.value + within);
    tile.matrix = index;
    const Columns& columns = placement.columns;
    const Digits at = columns.separate.split(phase);
    uint32 first = 0;
    uint32 counts[3] = {};
    for (int i = 0; i < 3; ++i) {
      const PhaseAxis& axis = columns.axes[i];
      const auto own = static_cast<int>(at.at[i]);
      const bool is_separate = columns.separate.of[i].value > 1;
      first = first * samples[i] + (is_separate ? axis.first_sample(own) : 0);
      counts[i] = is_separate ? axis.tap_count(own) : samples[i];
    }
    tile.steps = static_cast<int>(counts[0] * counts[1] * counts[2] * window.of[2].value);
    if (tile.steps > 0) return {tile, &window, first * window.of[2].value, counts[1], counts[2]};
    tile.steps = 1;  // The epilogue drops its sums.
    return {tile, &window, 0, 1, 1};
  }
};

/// Cuts a convolution's result into a box of pixels for each tile of rows.
struct PixelBoxes {
  Radices grid;    ///< Of a box among the others.
  Radices within;  ///< Of a row in its box.
  uint32 images;   ///< Of a box.
  uint32 batch;

  WOOTZ_HOST_DEVICE constexpr Digits corner(uint32 box) const {
    Digits pixel = grid.split(box);
    pixel.outer *= images;
    for (int i = 0; i < 3; ++i) pixel.at[i] *= within.of[i].value;
    return pixel;
  }

  WOOTZ_HOST_DEVICE constexpr RowPixel pixel(uint32 box, uint32 row, const Radices& extents) const {
    Digits pixel = corner(box);
    const Digits inner = within.split(row);
    pixel.outer += inner.outer;
    bool exists = inner.outer < images && pixel.outer < batch;
    for (int i = 0; i < 3; ++i) {
      pixel.at[i] += inner.at[i];
      exists = exists && pixel.at[i] < extents.of[i].value;
    }
    return {pixel, exists};
  }
};

/// The samples that a box of output pixels sees, in shared memory. Positions count bytes.
struct Patch {
  PixelBoxes boxes;
  uint32 start;  ///< After the ring.
  uint32 zeros;  ///< A pixel of them follows the samples.
  uint32 pixel_bytes;
  uint32 row_bytes;
  uint32 window_bytes[4];  ///< Between the windows of neighbouring images and outputs.

  WOOTZ_HOST_DEVICE constexpr uint32 window(uint32 row) const {
    const Digits pixel = boxes.within.split(row);
    return pixel.outer * window_bytes[0] + pixel.at[0] * window_bytes[1] +
           pixel.at[1] * window_bytes[2] + pixel.at[2] * window_bytes[3];
  }
};

struct PatchTile : Tile {
  const Patch* patch;
};

struct PatchScheduler : ImageScheduler {
  Patch patch;

  WOOTZ_HOST_DEVICE constexpr PatchTile tile(uint32 index) const {
    return {ImageScheduler::tile(index), &patch};
  }

  WOOTZ_HOST_DEVICE constexpr RowPixel pixel(uint32 row, int tile_rows) const {
    return patch.boxes.pixel(row / tile_rows, row % tile_rows, out.radices);
  }

  WOOTZ_HOST_DEVICE constexpr int64 place_row(uint32 row, int tile_rows) const {
    const RowPixel at = pixel(row, tile_rows);
    return at.exists ? out.offset(at) : no_row;
  }
};

}  // namespace wootz::kernels
