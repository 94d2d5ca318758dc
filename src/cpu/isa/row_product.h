#pragma once

// One way to call either micro-kernel, for operands that are packed and sums that are float32.

#include "cpu/isa/pack.h"

namespace wootz::detail::cpu::WOOTZ_ISA {

#ifdef WOOTZ_AMX

/// Up to `tile_rows` rows of A times B, in a KernelScope. Both are padded with zeros to whole
/// steps. A and the sums have room for whole vectors of rows.
class RowProduct {
 public:
  WOOTZ_INLINE RowProduct(const float* a, PackedB b, Index words, Accumulators sums, bool adds)
      : a_(a), b_(b), words_(words), sums_(sums), adds_(adds) {}

  /// Makes a product of that size fetch the rows of A that follow its own.
  WOOTZ_INLINE void fetch_next_a(Index rows, Index /*columns*/) {
    next_.add({const_cast<float*>(a_) + rows * packed_a_stride, DType::float32, packed_a_stride, 1},
              rows, words_);
  }

  /// The same for the sums, which AMX cannot start without.
  WOOTZ_INLINE void fetch_next_sums(Index rows, Index columns) {
    next_.add({sums_.at(rows, 0).data, DType::float32, sums_.stride, 1}, rows, columns);
  }

  /// Then it moves right, by whole panels.
  WOOTZ_INLINE void multiply_next(Index rows, Index columns) {
    const Index steps = ceil_div(words_, step_words);
    multiply({.a = a_,
              .a_stride = packed_a_stride,
              .a_offsets = even_steps.offsets,
              .b = b_,
              .steps = steps,
              .accumulators = sums_,
              .accumulates = adds_,
              .out = nullptr,
              .out_stride = 0,
              .bias = nullptr,
              .ahead = next_.over(steps * ceil_div(columns, tile_columns))},
             rows, columns);
    b_.data = b_.at(0, columns);
    sums_.data += columns;
  }

 private:
  const float* a_;
  PackedB b_;
  Index words_;
  Accumulators sums_;
  bool adds_;
  PrefetchList next_;
};

#else

/// The same for the vector micro-kernel, which needs neither padding nor room.
class RowProduct {
 public:
  WOOTZ_INLINE RowProduct(const float* a, PackedB b, Index words, Accumulators sums, bool adds)
      : product_{a, b, words, sums, adds, {Lookahead::idle(a)}, Lookahead::idle(a)} {}

  WOOTZ_INLINE void fetch_next_a(Index rows, Index columns) {
    const Index fetches = ceil_div(columns, tile_columns) * fetches_per_panel(product_.words);
    float* const next = const_cast<float*>(product_.a) + rows * packed_a_stride;
    product_.next_a = {
        Lookahead::along({next, DType::float32, packed_a_stride},
                         Lookahead::step_for(product_.words * sizeof(float), fetches))};
  }

  /// The kernel fetches its own sums while it multiplies.
  WOOTZ_INLINE void fetch_next_sums(Index /*rows*/, Index /*columns*/) {}

  WOOTZ_INLINE void multiply_next(Index rows, Index columns) { multiply(product_, rows, columns); }

 private:
  PanelProduct product_;
};

#endif

/// Packs B, and pads it to whole steps.
WOOTZ_INLINE void pack_whole_steps(const Block& b, Index k, Index columns, PackedB packed) {
  pack_b(b, k, columns, packed);
  pad_last_step(packed, words_in(k), columns);
}

/// Pads a row of A to whole steps, after `store_in_words` has given it the vectors of `k` elements.
WOOTZ_INLINE void pad_stored_row(float* words, Index k) {
  if constexpr (step_words > 1) {
    for (Index first = round_up(k, lanes); first % (step_words * word_depth) != 0; first += lanes)
      store_in_words(words, first, Floats{});
  }
}

}  // namespace wootz::detail::cpu::WOOTZ_ISA
