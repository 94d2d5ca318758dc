#pragma once

// With a short K, the epilogue's passes take as long as the product. So a register tile that needs
// at most a bias goes straight to the output, with the same bits.

#include <algorithm>

#include "cpu/isa/panels.h"

namespace wootz::detail::cpu::WOOTZ_ISA {

#ifdef WOOTZ_AVX512
inline constexpr bool has_masks = true;
#else
inline constexpr bool has_masks = false;
#endif

/// A bit for each of the first `count` lanes, or for all if there are fewer.
WOOTZ_INLINE std::uint16_t first_lanes(Index count) {
  return (1 << std::min<Index>(count, lanes)) - 1;
}

/// Stores the lanes of x whose bits are set. Without masks, all must be.
template <class T>
WOOTZ_INLINE void store_lanes(T* target, [[maybe_unused]] std::uint16_t mask, Floats x) {
#ifdef WOOTZ_AVX512
  T elements[lanes];
  store(elements, x);
  if constexpr (sizeof(T) == 4) {
    _mm512_mask_storeu_ps(target, mask, x);
  } else {
    _mm256_mask_storeu_epi16(target, mask, load_bytes<__m256i>(elements));
  }
#else
  store(target, x);
#endif
}

/// Stores the first `count` lanes, or all if there are fewer.
template <class T>
WOOTZ_INLINE void store_first(T* target, Index count, Floats x) {
  if (!has_masks && count < lanes) return store_few(target, 1, count, x);
  store_lanes(target, first_lanes(count), x);
}

/// The only one that keeps the sign of every zero.
WOOTZ_INLINE Floats no_addend() { return broadcast(-0.0F); }

/// The lanes of a bias from `column` on.
WOOTZ_INLINE Floats bias_at(const Block& bias, Index column, Index columns) {
  Floats addend = no_addend();
  if (bias.data == nullptr) return addend;
  with_elements(bias.at(0, column), [&](const auto* data) {
    addend = load_some(data, bias.column_stride, columns - column);
  });
  return addend;
}

/// Where a row of register tiles goes. It moves right as they are stored.
struct DirectResults {
  Block out = {};  ///< Null data if the tiles go to the accumulators.
  const float* bias = nullptr;
  Index columns = 0;

  template <int Rows, int Vectors>
  WOOTZ_INLINE void take(const Floats (&sums)[Rows][Vectors]) {
    constexpr int last = Vectors - 1;
    const std::uint16_t mask = first_lanes(columns - last * lanes);
    Floats addends[Vectors];
    WOOTZ_UNROLL
    for (int v = 0; v < Vectors; ++v) addends[v] = load(bias + v * lanes);
    const Index stride = out.row_stride;
    with_elements(
        out, [&](auto* target) __attribute__((always_inline)) {
          out.data = target + Vectors * lanes;
          WOOTZ_UNROLL
          for (int row = 0; row < Rows; ++row, target += stride) {
            const auto result = [&](int v) { return sums[row][v] + addends[v]; };
            if (Vectors == 2 && mask == first_lanes(lanes)) {
              store_two(target, result(0), result(last));
              continue;
            }
            WOOTZ_UNROLL
            for (int v = 0; v < last; ++v) store(target + v * lanes, result(v));
            store_lanes(target + last * lanes, mask, result(last));
          }
        });
    bias += Vectors * lanes;
    columns -= Vectors * lanes;
  }
};

/// Decides whether a tile's results skip the epilogue, and holds its bias as float32.
class DirectTile {
 public:
  DirectTile(const Tile& tile, bool is_matrix) : tile_(tile) {
    const auto& [out, c, alpha, beta, activation] = tile.epilogue;
    is_direct_ = is_matrix && tile.m >= tile_rows && tile.n <= most_columns &&
                 (has_masks || tile.n % lanes == 0) && out.column_stride == 1 && alpha == 1.0F &&
                 activation == Activation::none &&
                 (c.data == nullptr || (c.row_stride == 0 && beta == 1.0F));
    for (Index column = 0; is_direct_ && column < tile.n; column += lanes) {
      store(bias_ + column, bias_at(c, column, tile.n));
    }
  }

  /// Only whole register tiles have the code to store themselves.
  WOOTZ_INLINE DirectResults at(Index row) const {
    if (!is_direct_ || row + tile_rows > tile_.m) return {};
    return {tile_.epilogue.out.at(row, 0), bias_, tile_.n};
  }

 private:
  static constexpr Index most_columns = 1024;

  const Tile& tile_;
  bool is_direct_;
  alignas(line_bytes) float bias_[most_columns];
};

}  // namespace wootz::detail::cpu::WOOTZ_ISA
