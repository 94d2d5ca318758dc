#pragma once

#include "wootz/ptx/math.cuh"
#include "wootz/ptx/memory.cuh"

namespace wootz::tile {

/// Sixteen aligned bytes, moved by one instruction.
template <class T>
struct alignas(16) Vector {
  static constexpr int size = 16 / sizeof(T);
  T values[size];

  WOOTZ_DEVICE static Vector load(const void* address) {
    return from_words(*static_cast<const uint4*>(address));
  }

  /// The vector that starts `shift` bytes into the one at `first`, and ends in the one at `second`.
  WOOTZ_DEVICE static Vector load_shifted(const void* first, const void* second, int shift) {
    const uint4 low = *static_cast<const uint4*>(first);
    const uint4 high = *static_cast<const uint4*>(second);
    uint32 words[] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
    // Registers cannot be indexed at run time, so each bit of the shift selects in turn.
#pragma unroll
    for (int i = 0; i < 6; ++i) words[i] = (shift & 8) != 0 ? words[i + 2] : words[i];
#pragma unroll
    for (int i = 0; i < 5; ++i) words[i] = (shift & 4) != 0 ? words[i + 1] : words[i];
    if constexpr (sizeof(T) < 4) {
#pragma unroll
      for (int i = 0; i < 4; ++i) words[i] = __funnelshift_r(words[i], words[i + 1], 8 * shift);
    }
    return from_words({words[0], words[1], words[2], words[3]});
  }

  /// Converts `valid` elements that lie `stride` apart. The rest are zeros.
  template <class Source>
  WOOTZ_DEVICE static Vector gather(const Source* from, int64 stride, int valid) {
    Vector vector;
#pragma unroll
    for (int i = 0; i < size; ++i) {
      const Source value = i < valid ? from[i * stride] : Source{};
      if constexpr (sizeof(T) == 1) {
        vector.values[i] = value;
      } else {
        vector.values[i] = ptx::round_to<T>(ptx::to_float(value));
      }
    }
    return vector;
  }

  WOOTZ_DEVICE void store_global(void* address) const { ptx::store_global(address, words()); }
  WOOTZ_DEVICE void store_shared(void* address) const { ptx::store_shared(address, words()); }

 private:
  WOOTZ_DEVICE static Vector from_words(uint4 words) { return reinterpret_cast<Vector&>(words); }
  WOOTZ_DEVICE uint4 words() const { return reinterpret_cast<const uint4&>(*this); }
};

}  // namespace wootz::tile
