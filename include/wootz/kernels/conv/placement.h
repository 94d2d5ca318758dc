#pragma once

// Where the rows and the columns of a convolution's product lie in its result.
//
// Under input dilation, an output `o` of an axis is the phase `r` of a window `q`, where
// o + lead = q * spacing + r. All phases of a window read the same samples, each with its own taps.
// So rows are windows, and phases are either folded into the columns or are separate matrices.

#include "wootz/kernels/loops/scheduler.h"

namespace wootz::kernels {

/// What one load or store moves.
template <class T, int Count>
struct alignas(Count * sizeof(T) < 16 ? Count * sizeof(T) : 16) Unit {
  T values[Count];
};

struct Digits {
  uint32 outer;
  uint32 at[3];
};

/// Splits a row-major position into its coordinates on three axes and an outer one.
struct Radices {
  FastDivisor of[3];

  WOOTZ_HOST_DEVICE constexpr Digits split(uint32 position) const {
    Digits digits{position, {}};
    for (int axis = 2; axis >= 0; --axis) {
      digits.at[axis] = digits.outer;
      digits.outer = of[axis].divide(digits.at[axis]);
    }
    return digits;
  }
};

/// A row of a tile, which may lie past the result.
struct RowPixel : Digits {
  bool exists;
};

/// Where the pixels of a convolution's result lie.
struct PixelLayout {
  Radices radices;
  int64 strides[4];

  WOOTZ_HOST_DEVICE constexpr int64 offset(const Digits& pixel) const {
    return pixel.outer * strides[0] + pixel.at[0] * strides[1] + pixel.at[1] * strides[2] +
           pixel.at[2] * strides[3];
  }
};

/// Phase `r` meets sample `m` of its window with the tap `m * spacing + base - r`, if there is one.
struct PhaseAxis {
  int spacing = 1;
  int base = 0;
  int taps = 1;

  WOOTZ_HOST_DEVICE constexpr int tap(int phase, int sample) const {
    return sample * spacing + base - phase;
  }
  WOOTZ_HOST_DEVICE constexpr int first_sample(int phase) const { return phase > base ? 1 : 0; }
  WOOTZ_HOST_DEVICE constexpr int first_tap(int phase) const {
    return tap(phase, first_sample(phase));
  }
  WOOTZ_HOST_DEVICE constexpr int tap_count(int phase) const {
    return ceil_div(taps - first_tap(phase), spacing);
  }
};

struct Column {
  int phase[3];
  uint32 group;
  uint32 filter;
};

/// Numbers the columns of all matrices. The members are the digits, the fastest first.
struct Columns {
  FastDivisor inner;  ///< The last axis's phases, where they are closer in memory than filters.
  FastDivisor filters;
  Radices folded;
  FastDivisor groups;
  Radices separate;
  PhaseAxis axes[3];

  WOOTZ_HOST_DEVICE constexpr Column split(uint32 column) const {
    uint32 filter = inner.divide(column);
    const Digits near = folded.split(filters.divide(filter));
    uint32 group = near.outer;
    const Digits far = separate.split(groups.divide(group));
    const auto phase = [&](int axis) { return static_cast<int>(near.at[axis] + far.at[axis]); };
    return {{phase(0), phase(1), phase(2) + static_cast<int>(column)}, group, filter};
  }

  WOOTZ_HOST_DEVICE constexpr bool has_taps(const Column& column) const {
    bool has = true;
    for (int i = 0; i < 3; ++i) has = has && axes[i].first_tap(column.phase[i]) < axes[i].taps;
    return has;
  }
};

/// A row's or a column's share of an element's offset. The element is left out if both have one of
/// the same `cuts`.
struct Place {
  static constexpr uint32 past_rows = 1 << 6;
  static constexpr uint32 past_columns = 1 << 7;
  /// The cuts of an axis's first window and of its last.
  WOOTZ_HOST_DEVICE static constexpr uint32 ends(int axis, bool at_first, bool at_last) {
    return (uint32{at_first} | uint32{at_last} << 1) << 2 * axis;
  }

  int64 offset;
  uint32 cuts;
};

struct Placement {
  Columns columns;
  int64 filter_stride;
  int64 phase_strides[3];
  // The first window has only the phases from `lead` on, and the last those before `tail`.
  int leads[3];
  int tails[3];

  WOOTZ_HOST_DEVICE static constexpr Place of_row(const RowPixel& row, const PixelLayout& windows) {
    Place place{windows.offset(row), Place::past_columns | (row.exists ? 0 : Place::past_rows)};
    for (int i = 0; i < 3; ++i) {
      place.cuts |= Place::ends(i, row.at[i] == 0, row.at[i] + 1 == windows.radices.of[i].value);
    }
    return place;
  }

  WOOTZ_HOST_DEVICE constexpr uint32 filter_of(const Column& column) const {
    return column.group * columns.filters.value + column.filter;
  }

  WOOTZ_HOST_DEVICE constexpr Place of_column(const Column& column, bool exists) const {
    Place place{filter_of(column) * filter_stride,
                Place::past_rows | (exists ? 0 : Place::past_columns)};
    for (int i = 0; i < 3; ++i) {
      place.offset += (column.phase[i] - leads[i]) * phase_strides[i];
      place.cuts |= Place::ends(i, column.phase[i] < leads[i], column.phase[i] >= tails[i]);
    }
    return place;
  }
};

}  // namespace wootz::kernels
