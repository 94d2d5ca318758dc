#pragma once

// The AMX micro-kernel: up to 2 x 2 tile registers of accumulators, each a square of one vector a
// side. Registers 0 to 3 hold the accumulators, 4 and 5 hold A, and 6 and 7 hold B.

#include <algorithm>

#include "cpu/isa/amx_instructions.h"
#include "cpu/isa/direct_results.h"
#include "cpu/isa/prefetch_list.h"

namespace wootz::detail::cpu::WOOTZ_ISA {

using KernelScope = TileRegisters;

/// Where each step lies in a row of packed A.
struct EvenSteps {
  Index offsets[max_amx_block_words / step_words];

  consteval EvenSteps() : offsets{} {
    for (Index word = 0; word < max_amx_block_words; word += step_words)
      offsets[word / step_words] = word;
  }
};
inline constexpr EvenSteps even_steps;

/// One block along K of a row of register tiles. Rows, columns and words are read, and accumulators
/// are written, in whole squares.
struct AmxProduct {
  const float* a;
  Index a_stride;
  const Index* a_offsets;  ///< Of each step, in words.
  PackedB b;
  Index steps;
  Accumulators accumulators;
  bool accumulates;  ///< Whether `accumulators` holds earlier blocks.
  /// If not null, the results go here in place of `accumulators`, with no epilogue but a bias.
  BFloat16* out;
  Index out_stride;
  const float* bias;           ///< Null, or padded to whole vectors.
  PrefetchList::Cursor ahead;  ///< Fetched once for each step of each panel.
};

/// A panel's results on their way from L1 to the output. The vector units, which would idle, round
/// them while the next panel is multiplied.
struct PendingRows {
  const float* accumulators = nullptr;
  const float* end = nullptr;
  BFloat16* out = nullptr;
  std::uint32_t columns = 0;  ///< A bit for each.
  Floats addends[tile_vectors] = {};

  WOOTZ_INLINE bool empty() const { return accumulators == end; }
  WOOTZ_INLINE void write_row(Index out_stride) {
    const __m512bh row = _mm512_cvtne2ps_pbh(load(accumulators + lanes) + addends[1],
                                             load(accumulators) + addends[0]);
    _mm512_mask_storeu_epi16(out, columns, __m512i(row));
    accumulators += tile_columns;
    out += out_stride;
  }
};

template <bool IsTall, bool IsWide>
struct AmxTile {
  /// Calls `body<Register>(corner)` for each square of the tile and its place in `memory`.
  template <class Body>
  WOOTZ_INLINE static void each(Accumulators memory, const Body& body) {
    body.template operator()<0>(memory.data);
    if constexpr (IsWide) body.template operator()<1>(memory.at(0, lanes).data);
    if constexpr (IsTall) body.template operator()<2>(memory.at(lanes, 0).data);
    if constexpr (IsTall && IsWide) body.template operator()<3>(memory.at(lanes, lanes).data);
  }

  /// Tile registers are not renamed, so each load comes as late as it can: by then the last
  /// product that read its register is done.
  WOOTZ_INLINE static void step(const float* a, Index a_stride, const float* b) {
    stream_tile<6>(b, tile_columns);
    load_tile<4>(a, a_stride);
    multiply_tiles<0, 4, 6>();
    if constexpr (IsTall) {
      load_tile<5>(a + lanes * a_stride, a_stride);
      multiply_tiles<2, 5, 6>();
    }
    if constexpr (IsWide) {
      stream_tile<7>(b + lanes, tile_columns);
      multiply_tiles<1, 4, 7>();
      if constexpr (IsTall) multiply_tiles<3, 5, 7>();
    }
    // A tile load from L2 holds up the products, so B comes to L1 two steps ahead.
    constexpr Index step_size = step_words * tile_columns;
#pragma GCC unroll 32
    for (Index i = 0; i < step_size; i += IsWide ? lanes : tile_columns)
      __builtin_prefetch(b + 2 * step_size + i);
  }
};

template <bool IsTall>
[[gnu::noinline]] void multiply_squares(const AmxProduct& product, Index rows, Index columns) {
  alignas(line_bytes) float results[tile_rows * tile_columns];
  // Copies, because every tile load makes the compiler forget what memory holds.
  const Index a_stride = product.a_stride;
  const Index out_stride = product.out_stride;
  PrefetchList::Cursor ahead = product.ahead;
  PendingRows pending;

  const auto multiply_panel = [&]<class Squares>(Squares, Index column)
      __attribute__((always_inline)) {
    const Accumulators accumulators = product.accumulators.at(0, column);
    if (product.accumulates) {
      Squares::each(accumulators,
                    [&]<int Sum>(float* corner) { stream_tile<Sum>(corner, accumulators.stride); });
    } else {
      Squares::each(accumulators, []<int Sum>(float*) { zero_tile<Sum>(); });
    }
    const float* const a = product.a;
    const float* b = product.b.at(0, column);
    const Index* const end = product.a_offsets + product.steps;
    for (const Index* offset = product.a_offsets; offset != end;
         ++offset, b += step_words * tile_columns) {
      Squares::step(a + *offset, a_stride, b);
      ahead.fetch();
      if (!pending.empty()) pending.write_row(out_stride);
      if (!pending.empty()) pending.write_row(out_stride);
    }
    while (!pending.empty()) pending.write_row(out_stride);
    const Accumulators target =
        product.out != nullptr ? Accumulators{results, tile_columns} : accumulators;
    Squares::each(target, [&]<int Sum>(float* corner) { store_tile<Sum>(corner, target.stride); });
    if (product.out == nullptr) return;
    const Index missing = std::max<Index>(column + tile_columns - columns, 0);
    const auto addend = [&](Index first) {
      return product.bias != nullptr && first < columns ? load(product.bias + first) : no_addend();
    };
    pending = {results,
               results + rows * tile_columns,
               product.out + column,
               ~std::uint32_t{0} >> missing,
               {addend(column), addend(column + lanes)}};
  };
  Index column = 0;
  for (; column + lanes < columns; column += tile_columns) {
    multiply_panel(AmxTile<IsTall, true>{}, column);
  }
  if (column < columns) multiply_panel(AmxTile<IsTall, false>{}, column);
  while (!pending.empty()) pending.write_row(out_stride);
}

/// Multiplies up to `tile_rows` rows of A by `columns` columns of packed B, in a KernelScope.
inline void multiply(const AmxProduct& product, Index rows, Index columns) {
  if (rows > lanes) return multiply_squares<true>(product, rows, columns);
  multiply_squares<false>(product, rows, columns);
}

}  // namespace wootz::detail::cpu::WOOTZ_ISA
