#pragma once

// The tile instructions. GCC 12's intrinsics hide from the compiler which memory they touch, and
// take no template argument for a register.

#include "cpu/isa/simd.h"

namespace wootz::detail::cpu::WOOTZ_ISA {

/// The operand of `ldtilecfg`.
struct alignas(line_bytes) TileShapes {
  std::uint8_t palette;
  std::uint8_t reserved[15];
  std::uint16_t row_bytes[16];
  std::uint8_t rows[16];
};

WOOTZ_INLINE void configure_tiles(const TileShapes& shapes) {
  asm volatile("ldtilecfg %0" : : "m"(shapes));
}

WOOTZ_INLINE void release_tiles() { asm volatile("tilerelease"); }

/// Owns the thread's tile registers for one task. Other libraries reshape them between tasks, and
/// registers that are not released add 8 KB to every context switch.
struct TileRegisters {
  /// A step multiplies `depth` words. Those of packed B are still a whole square apart.
  explicit TileRegisters(Index depth = lanes) {
    const auto words = static_cast<std::uint8_t>(depth);
    const auto bytes = static_cast<std::uint16_t>(depth * sizeof(float));
    configure_tiles({.palette = 1,
                     .reserved = {},
                     .row_bytes = {64, 64, 64, 64, bytes, bytes, 64, 64},
                     .rows = {16, 16, 16, 16, 16, 16, words, words}});
  }
  TileRegisters(const TileRegisters&) = delete;
  ~TileRegisters() { release_tiles(); }
};

template <int Target>
WOOTZ_INLINE void zero_tile() {
  asm volatile("tilezero %%tmm%c0" : : "i"(Target));
}

/// `stride` counts words.
template <int Target>
WOOTZ_INLINE void load_tile(const float* source, Index stride) {
  asm volatile("tileloadd (%1,%2,4), %%tmm%c0"
               :
               : "i"(Target), "r"(source), "r"(stride)
               : "memory");
}

/// `load_tile` for words that should not displace others in L1.
template <int Target>
WOOTZ_INLINE void stream_tile(const float* source, Index stride) {
  asm volatile("tileloaddt1 (%1,%2,4), %%tmm%c0"
               :
               : "i"(Target), "r"(source), "r"(stride)
               : "memory");
}

template <int Source>
WOOTZ_INLINE void store_tile(float* target, Index stride) {
  asm volatile("tilestored %%tmm%c0, (%1,%2,4)"
               :
               : "i"(Source), "r"(target), "r"(stride)
               : "memory");
}

/// Sum += A @ B, where words are pairs of bfloat16 along K.
template <int Sum, int A, int B>
WOOTZ_INLINE void multiply_tiles() {
  asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(Sum), "i"(A), "i"(B));
}

}  // namespace wootz::detail::cpu::WOOTZ_ISA
