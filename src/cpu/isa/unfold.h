#pragma once

// Packs the windows of a convolution as either operand. Lines that run along K are rows of A as
// they are. All others pass through L1, a block at a time, on their way to the usual packers.

#include "cpu/isa/pack.h"
#include "cpu/isa/window_list.h"

namespace wootz::detail::cpu::WOOTZ_ISA {

WOOTZ_INLINE bool unfolds_a(const Tile& tile) {
  return tile.conv != nullptr && tile.conv->a != nullptr;
}
WOOTZ_INLINE bool unfolds_b(const Tile& tile) {
  return tile.conv != nullptr && tile.conv->b != nullptr;
}

/// Not null if each row of A is read as the window of a pixel.
WOOTZ_INLINE const Windows* window_rows(const Tile& tile) {
  return unfolds_a(tile) && !tile.conv->a->along_pixels && !tile.conv->sums_pixels ? tile.conv->a
                                                                                   : nullptr;
}

/// The input near the start of such a row, for prefetching.
[[gnu::noinline]] inline Block near_window(const Tile& tile, Index row) {
  return tile.a.moved(Pixel(*tile.conv->a, tile.conv->first_row + row).nearest_input());
}

/// An operand from some corner on. Its outer side is the rows of A, or the columns of B.
struct UnfoldedOperand {
  const Windows& windows;
  const Block& input;
  bool along_k;  ///< How its lines run.
  Index first_outer;
  Index first_k;

  void read(Index outer, Index outers, Index step, Index k, Lines target) const {
    const Index first_line = along_k ? first_outer + outer : first_k + step;
    const Index first = along_k ? first_k + step : first_outer + outer;
    with_operand(input, [&]<class T>(const T* data) {
      const Index lines = along_k ? outers : k;
      const Index length = along_k ? k : outers;
      windows.along_pixels
          ? read_planes(windows, data, first_line, lines, first, length, target)
          : read_any_windows(windows, data, first_line, lines, first, length, target);
    });
  }

  /// Calls `pack(block, outer, outers, step, k)` with each staged piece of `all_outers` x `all_k`.
  template <class Pack>
  WOOTZ_INLINE void each_block(Index all_outers, Index all_k, const Pack& pack) const {
    constexpr Index long_line = 256;
    constexpr Index short_line = 64;
    constexpr Index most_lines = 64 * word_depth;
    alignas(line_bytes) WordElement staged[most_lines * (short_line + vector_elements)];
    // The planes of a block share the work of finding each tap's padding.
    const ConvAxis* const axes = windows.axes;
    const bool is_tall =
        windows.along_pixels && windows.channels > 1 && axes[1].taps * axes[2].taps > 1;
    const Index length = is_tall ? short_line : long_line;
    const Index lines = is_tall ? most_lines : most_lines / 4;
    const Index stride = length + vector_elements;
    const Block block{staged, word_depth == 2 ? DType::bfloat16 : DType::float32, stride, 1};
    for (Index line = 0; line < (along_k ? all_outers : all_k); line += lines) {
      for (Index first = 0; first < (along_k ? all_k : all_outers); first += length) {
        const Index outer = along_k ? line : first;
        const Index step = along_k ? first : line;
        const Index outers = std::min(along_k ? lines : length, all_outers - outer);
        const Index k = std::min(along_k ? length : lines, all_k - step);
        read(outer, outers, step, k, {staged, stride});
        pack(along_k ? block : block.transposed(), outer, outers, step, k);
      }
    }
  }
};

/// Fills the kernel's last step along K with zeros, by stores that cross no cache line.
WOOTZ_INLINE void pad_last_step([[maybe_unused]] Lines packed, [[maybe_unused]] Index rows,
                                [[maybe_unused]] Index k) {
#ifdef WOOTZ_BFLOAT16_PAIRS
  if (k % (step_words * word_depth) == 0) return;
  const Index used = k % vector_elements;
  for (Index row = 0; row < rows; ++row)
    _mm512_mask_storeu_epi16(packed.at(row, k - used).data, ~0U << used, __m512i{});
#endif
}

/// `pack_a` for rows of a tile that `unfolds_a`.
[[gnu::noinline]] inline void unfold_a(const Tile& tile, Index first_row, Index rows, Index first_k,
                                       Index k, float* packed) {
  const ConvTile& conv = *tile.conv;
  const UnfoldedOperand a{*conv.a, tile.a, conv.a->along_pixels == conv.sums_pixels,
                          conv.first_row + first_row, conv.first_k + first_k};
  if (!a.along_k) {
    return a.each_block(rows, k, [&](const Block& block, Index, Index, Index step, Index count) {
      pack_a(block, rows, count, packed + step / word_depth);
    });
  }
  const Lines target{reinterpret_cast<WordElement*>(packed), packed_a_stride * word_depth};
  a.read(0, rows, 0, k, target);
  pad_last_step(target, rows, k);
}

/// `pack_b` for a tile that `unfolds_b`.
[[gnu::noinline]] inline void unfold_b(const Tile& tile, Index first_k, Index k, PackedB packed) {
  const ConvTile& conv = *tile.conv;
  const UnfoldedOperand b{*conv.b, tile.b, conv.b->along_pixels == conv.sums_pixels,
                          conv.first_column, conv.first_k + first_k};
  b.each_block(tile.n, k,
               [&](const Block& block, Index column, Index columns, Index step, Index count) {
                 pack_b(block.transposed(), count, columns,
                        {packed.at(step / word_depth, column), packed.panel_stride});
               });
}

}  // namespace wootz::detail::cpu::WOOTZ_ISA
