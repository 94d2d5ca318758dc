#pragma once

// The shape of the micro-kernel's tile, and of the packed operands that it reads.

#include "cpu/isa/words.h"

namespace wootz::detail::cpu::WOOTZ_ISA {

#ifdef WOOTZ_AMX
// Four of the eight tile registers hold accumulators, and two hold each operand.
inline constexpr int tile_rows = 2 * lanes;
inline constexpr int tile_vectors = 2;
#else
// Accumulators take three quarters of the registers. With 512-bit vectors the tile is tall, because
// B comes from L2 and a wide one would ask more of it than it delivers.
inline constexpr int tile_rows = lanes == 16 ? 12 : 6;
inline constexpr int tile_vectors = vector_registers * 3 / 4 / tile_rows;
#endif
inline constexpr int tile_columns = tile_vectors * lanes;

/// The whole register tiles of a strip.
inline constexpr Index tiled_strip_rows = strip_rows / tile_rows * tile_rows;
static_assert(tiled_strip_rows > 0 && tiled_strip_rows % lanes == 0);

/// B as the packer leaves it: panels of `tile_columns`, each contiguous, word after word.
struct PackedB {
  float* data;
  Index panel_stride;

  /// The padding keeps the packer's stores out of each other's cache sets.
  static PackedB in(float* memory, Index words) {
    return {memory, words * tile_columns + line_words};
  }
  WOOTZ_INLINE float* at(Index word, Index column) const {
    const std::uint64_t position = column;  // Unsigned division is a shift.
    return data + position / tile_columns * panel_stride + word * tile_columns +
           position % tile_columns;
  }
  WOOTZ_INLINE Floats vector(int index) const { return load(data + index * lanes); }
  WOOTZ_INLINE void next_word() { data += tile_columns; }
};

/// B where it lies, with the interface of PackedB.
template <class T>
struct InPlaceB {
  const T* data;
  Index k_stride;

  WOOTZ_INLINE Floats vector(int index) const {
    return make_words([&](int i) { return load(data + i * k_stride + index * lanes); });
  }
  WOOTZ_INLINE void next_word() { data += word_depth * k_stride; }
};

}  // namespace wootz::detail::cpu::WOOTZ_ISA
