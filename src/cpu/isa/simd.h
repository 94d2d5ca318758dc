#pragma once

// This folder is compiled once per instruction set, each time in the namespace WOOTZ_ISA.

#include <cstdint>
#include <type_traits>
#include <utility>

#include "cpu/kernels.h"

/// Arrays of vectors stay in registers only if the loops over them are unrolled.
#define WOOTZ_UNROLL _Pragma("GCC unroll 16")
#define WOOTZ_INLINE [[gnu::always_inline]] inline

#if defined(WOOTZ_GENERIC)
#elif defined(__AVX512F__)
#define WOOTZ_AVX512
#elif defined(__AVX2__)
#define WOOTZ_AVX2
#elif defined(__ARM_NEON)
#define WOOTZ_NEON
#endif
#if defined(WOOTZ_AVX512) || defined(WOOTZ_AVX2)
#define WOOTZ_X86
#endif

namespace wootz::detail::cpu::WOOTZ_ISA {

#if defined(WOOTZ_AVX512)
inline constexpr int lanes = 16;
inline constexpr int vector_registers = 32;
#elif defined(WOOTZ_AVX2)
inline constexpr int lanes = 8;
inline constexpr int vector_registers = 16;
#elif defined(WOOTZ_NEON)
inline constexpr int lanes = 4;
inline constexpr int vector_registers = 32;
#else
inline constexpr int lanes = 4;
inline constexpr int vector_registers = 16;
#endif

using Floats = float __attribute__((vector_size(4 * lanes)));
using Bits = std::uint32_t __attribute__((vector_size(4 * lanes)));
using Halves = std::uint16_t __attribute__((vector_size(2 * lanes)));

WOOTZ_INLINE Bits as_bits(Floats x) { return __builtin_bit_cast(Bits, x); }
WOOTZ_INLINE Floats as_floats(Bits x) { return __builtin_bit_cast(Floats, x); }

template <class Vector>
WOOTZ_INLINE Vector load_bytes(const void* source) {
  Vector vector;
  __builtin_memcpy(&vector, source, sizeof vector);
  return vector;
}

template <class Vector>
WOOTZ_INLINE void store_bytes(void* target, Vector vector) {
  __builtin_memcpy(target, &vector, sizeof vector);
}

template <int... Lane>
WOOTZ_INLINE Floats broadcast(float x, std::integer_sequence<int, Lane...> /*lanes*/) {
  return Floats{(static_cast<void>(Lane), x)...};
}

template <int... Lane>
WOOTZ_INLINE Bits lane_numbers(std::integer_sequence<int, Lane...> /*lanes*/) {
  return Bits{Lane...};
}

inline constexpr std::make_integer_sequence<int, lanes> each_lane;

WOOTZ_INLINE Floats broadcast(float x) { return broadcast(x, each_lane); }
WOOTZ_INLINE Floats absolute(Floats x) { return as_floats(as_bits(x) & 0x7FFFFFFF); }

/// Within each `Span` lanes, alternates runs of `Run` lanes from one `Half` of x and of y.
template <int Run, int Span, int Half, int... Lane>
WOOTZ_INLINE Floats zip(Floats x, Floats y, std::integer_sequence<int, Lane...> /*lanes*/) {
  return __builtin_shufflevector(x, y,
                                 (Lane / Run % 2 * lanes + Lane / Span * Span + Half * Span / 2 +
                                  Lane % Span / (2 * Run) * Run + Lane % Run)...);
}

/// Transposes squares of Span / Run runs a side, in rows that lie `Run` vectors apart.
template <int Run, int Span>
WOOTZ_INLINE void transpose_runs(Floats* rows) {
  constexpr int side = Span / Run;
  static_assert(side <= 4);
  WOOTZ_UNROLL
  for (int round = 0; round < side / 2; ++round) {
    Floats zipped[side];
    WOOTZ_UNROLL
    for (int i = 0; i < side / 2; ++i) {
      zipped[2 * i] = zip<Run, Span, 0>(rows[i * Run], rows[(i + side / 2) * Run], each_lane);
      zipped[2 * i + 1] = zip<Run, Span, 1>(rows[i * Run], rows[(i + side / 2) * Run], each_lane);
    }
    WOOTZ_UNROLL
    for (int i = 0; i < side; ++i) rows[i * Run] = zipped[i];
  }
}

/// First within 128 bits, where shuffles are cheap, then between them.
WOOTZ_INLINE void transpose(Floats (&rows)[lanes]) {
  WOOTZ_UNROLL
  for (int first = 0; first < lanes; first += 4) transpose_runs<1, 4>(rows + first);
  WOOTZ_UNROLL
  for (int first = 0; first < 4; ++first) transpose_runs<4, lanes>(rows + first);
}

/// Lane i is the sum of the lanes of x[i], for i below 4.
WOOTZ_INLINE Floats sum_lanes(Floats (&x)[4]) {
  transpose_runs<1, 4>(x);
  Floats sum = (x[0] + x[1]) + (x[2] + x[3]);
  WOOTZ_UNROLL
  for (int runs = lanes / 4; runs > 1; runs /= 2) {
    sum = zip<4, lanes, 0>(sum, sum, each_lane) + zip<4, lanes, 1>(sum, sum, each_lane);
  }
  return sum;
}

/// Every lane of the result is all lanes of x, joined by `combine`.
template <int Distance = lanes / 2, class Combine, int... Lane>
WOOTZ_INLINE Floats across_lanes(Floats x, const Combine& combine,
                                 std::integer_sequence<int, Lane...> each) {
  x = combine(x, __builtin_shufflevector(x, x, (Lane ^ Distance)...));
  if constexpr (Distance > 1) return across_lanes<Distance / 2>(x, combine, each);
  return x;
}

WOOTZ_INLINE float sum_of_lanes(Floats x) {
  return across_lanes(
      x, [](Floats y, Floats z) { return y + z; }, each_lane)[0];
}

/// Calls `body` with `count`, which is between 1 and `Most`, as a compile-time constant.
template <int Most, class Body>
WOOTZ_INLINE void with_constant(Index count, const Body& body) {
  if constexpr (Most > 1) {
    if (count < Most) return with_constant<Most - 1>(count, body);
  }
  body(std::integral_constant<int, Most>{});
}

}  // namespace wootz::detail::cpu::WOOTZ_ISA
