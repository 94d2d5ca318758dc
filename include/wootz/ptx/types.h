#pragma once

// Device headers include nothing from the toolkit or the standard library, so that NVRTC alone
// compiles them. Those named *.h also compile on the host.

#ifdef __CUDACC__
#define WOOTZ_DEVICE __device__ __forceinline__
#define WOOTZ_HOST_DEVICE __host__ __device__ __forceinline__
#else
#define WOOTZ_HOST_DEVICE inline
#endif

namespace wootz {

using int64 = long long;
using uint16 = unsigned short;
using uint32 = unsigned;
using uint64 = unsigned long long;

struct float16 {
  uint16 bits;
};

struct bfloat16 {
  uint16 bits;
};

struct float8_e4m3fn {
  unsigned char bits;
};

/// In a list of row offsets, a row that is left out.
inline constexpr int64 no_row = -0x7fffffffffffffff - 1;

template <class T, class U>
inline constexpr bool is_same = false;
template <class T>
inline constexpr bool is_same<T, T> = true;

template <bool First, class T, class U>
struct Chosen {
  using Type = T;
};
template <class T, class U>
struct Chosen<false, T, U> {
  using Type = U;
};
template <bool First, class T, class U>
using Choose = typename Chosen<First, T, U>::Type;

template <class T>
WOOTZ_HOST_DEVICE constexpr T ceil_div(T value, T divisor) {
  return (value + divisor - 1) / divisor;
}

template <class T, class Unit>
WOOTZ_HOST_DEVICE constexpr T round_up(T value, Unit unit) {
  return ceil_div<T>(value, unit) * unit;
}

/// How many of `extent` items lie in a window of `size` that starts at `begin`.
WOOTZ_HOST_DEVICE constexpr int valid_count(int64 extent, int64 begin, int size) {
  const int64 left = extent - begin;
  if (left >= size) return size;
  return left > 0 ? static_cast<int>(left) : 0;
}

}  // namespace wootz
