#pragma once

#include "wootz/kernels/conv/params.h"
#include "wootz/ptx/grid.cuh"
#include "wootz/tile/mma_tile.cuh"

namespace wootz::kernels {

/// One channel, or an aligned pair.
template <class T, int Width>
using Channels = Choose<Width == 2, tile::Pair<T>, T>;

template <int Width, class Loaded>
WOOTZ_DEVICE float channel_of(const Loaded& loaded, int j) {
  if constexpr (Width == 2) {
    return j == 0 ? loaded.first() : loaded.second();
  } else {
    return ptx::to_float(loaded);
  }
}

/// `Count` samples along the last axis in a thread's registers, for the depthwise kernels.
template <class T, int Width, int Count>
struct SampleRow {
  static_assert(Count <= 63);

  /// A bit for each of the samples from `first` on that lies in a row of `samples`.
  WOOTZ_DEVICE static uint64 inside(int64 first, int64 samples) {
    const auto below = [&](int64 end) { return (uint64{1} << valid_count(end, first, Count)) - 1; };
    return below(samples) & ~below(0);
  }

  WOOTZ_DEVICE static uint64 inside(int64 first, int64 step, int64 samples) {
    uint64 bits = 0;
#pragma unroll
    for (int i = 0; i < Count; ++i) bits |= uint64{uint64(first + i * step) < samples} << i;
    return bits;
  }

  template <class Step>
  WOOTZ_DEVICE static SampleRow load(const T* from, Step step, uint64 inside) {
    SampleRow row;
#pragma unroll
    for (int i = 0; i < Count; ++i) {
      const auto* at = reinterpret_cast<const Channels<T, Width>*>(from + int64{step} * i);
      row.samples[i] = (inside >> i & 1) != 0 ? *at : Channels<T, Width>{};
    }
    return row;
  }

  /// For adjacent samples, of which the first lies `Skew` after the start of an aligned unit. A
  /// unit is wholly inside the row or outside it.
  template <int Length, int Skew>
  WOOTZ_DEVICE static SampleRow load_units(const T* from, uint64 inside) {
    using Loaded = Unit<T, Length>;
    SampleRow row;
#pragma unroll
    for (int first = -Skew; first < Count; first += Length) {
      const bool is_inside = (inside >> max(first, 0) & 1) != 0;
      const Loaded unit = is_inside ? *reinterpret_cast<const Loaded*>(from + first) : Loaded{};
#pragma unroll
      for (int i = 0; i < Length; ++i) {
        if (first + i >= 0 && first + i < Count) row.samples[first + i] = unit.values[i];
      }
    }
    return row;
  }

  WOOTZ_DEVICE float operator()(int i, int j) const { return channel_of<Width>(samples[i], j); }

  Channels<T, Width> samples[Count];
};

}  // namespace wootz::kernels
