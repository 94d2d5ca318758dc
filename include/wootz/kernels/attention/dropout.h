#pragma once

#include "wootz/ptx/types.h"

namespace wootz::kernels {

/// Which probabilities dropout keeps, on every back end and in both passes. Each query hashes its
/// place into the start of a run of counters, and each key hashes its counter into a draw.
struct Dropout {
  uint32 threshold = 0;  ///< Lower draws are dropped, so 0 drops nothing.
  float factor = 1.0F;   ///< Of the rest.
  uint64 seed = 0;
  const void* data = nullptr;  ///< If not null, the seed is the 64 bits here.

  WOOTZ_HOST_DEVICE constexpr bool drops() const { return threshold != 0; }

  WOOTZ_HOST_DEVICE uint32 first_counter(uint32 sequence, uint32 head, uint32 query) const {
    const uint64 start = stir(data != nullptr ? *static_cast<const uint64*>(data) : seed);
    return static_cast<uint32>(stir(stir(start ^ (uint64{sequence} << 32 | head)) ^ query) >> 32);
  }

  /// `Words` is a uint32, or a vector of them.
  template <class Words>
  WOOTZ_HOST_DEVICE auto keeps(uint32 first, Words key) const {
    Words draw = first + key * 0x9e3779b9U;
    draw = (draw ^ draw >> 16) * 0x85ebca6bU;
    return (draw ^ draw >> 13) * 0xc2b2ae35U >= threshold;
  }

  bool operator==(const Dropout&) const = default;

 private:
  WOOTZ_HOST_DEVICE static constexpr uint64 stir(uint64 bits) {
    bits = (bits + 0x9e3779b97f4a7c15) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 31) * 0x94d049bb133111eb;
    return bits ^ bits >> 29;
  }
};

}  // namespace wootz::kernels
