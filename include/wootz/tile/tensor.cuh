#pragma once

#include "wootz/ptx/math.cuh"

namespace wootz::tile {

template <class T>
inline constexpr bool is_half = is_same<const T, const float16> || is_same<const T, const bfloat16>;

/// An array in global memory. Strides count elements, and indices are not checked.
template <class T, int Rank>
struct Tensor {
  T* data;
  int64 shape[Rank];
  int64 strides[Rank];

  template <class... Index>
  WOOTZ_DEVICE T& at(Index... index) const {
    static_assert(sizeof...(Index) == Rank, "give an array one index for each of its axes");
    int64 offset = 0;
    int axis = 0;
    ((offset += index * strides[axis++]), ...);
    return data[offset];
  }

  /// An element's value, as a float if its floating-point type is narrower.
  template <class... Index>
  WOOTZ_DEVICE auto operator()(Index... index) const {
    if constexpr (is_half<T> || is_same<const T, const float8_e4m3fn>) {
      return ptx::to_float(at(index...));
    } else {
      return at(index...);
    }
  }
};

}  // namespace wootz::tile
